/* An image for sandboxes with root that copies none of the host's programs. It is a folder with the
 * /etc of system_view.h and the top directories of /usr, on which the rest is mounted read-only. So
 * it shows only what system.h does, and root in the sandbox has no right to the host's files. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

/* Makes the folder at `path` anew, and appends the mounts that it needs to an array, as they are
 * written in a profile. It needs root, and takes tens of milliseconds. */
bool system_image_make(const char *path, json_object *mounts, struct error *err);
