/* An image that is a directory on the host, with a root file system. What is mounted below it is no
 * part of it. */
#pragma once

#include <stdatomic.h>

#include "lib/util/digest.h"
#include "worker/backend/image/tree.h"

/* A digest of each file's status, which changes whenever a file does. It reads no content. */
bool image_folder_fingerprint(const char *path, const atomic_bool *is_cancelled,
                              struct digest *fingerprint, struct error *err);

/* Sets `id` to a digest of the names, types, modes, owners, symlinks and content. Times are copied,
 * but are no part of it, so that equal copies on two hosts are the same image. */
bool image_folder_copy(const char *path, struct image_tree *tree, struct digest *id,
                       struct error *err);
