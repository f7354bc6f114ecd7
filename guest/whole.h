/* The whole workspace, as a checkpoint sees it. */
#pragma once

#include "base/tree.h"

#define WHOLE_STAMP_SIZE 40

/* tree_walk that also enters what its owner may not read, by lending it the permission. It leaves
 * out sockets, drafts and whatever is mounted from the host. */
bool whole_walk(int workspace, tree_fn *visit, void *arg, struct error *err);

/* Writes a text that differs after any change. With `has_writers` it is unlike any other if a file
 * changed just now, as a second change in the same tick of the clock would not show. */
bool whole_stamp(int workspace, bool has_writers, char stamp[WHOLE_STAMP_SIZE], struct error *err);

bool whole_is_mount(int dir, const char *name);
