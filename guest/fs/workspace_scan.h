/* Walks the workspace as a checkpoint sees it. */
#pragma once

#include "lib/fs/tree.h"

/* tree_walk that also enters what its owner may not read, by adding the permission temporarily.
 * Such an entry has a ctime of 0. It leaves out sockets, TMP_DIR and whatever is mounted from the
 * host. */
bool workspace_scan(int workspace, tree_fn *visit, void *arg, struct error *err);

bool is_mount_point(int dir, const char *name);
