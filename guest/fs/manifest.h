/* A list of paths, each with a stamp that changes when the file does: its type, size, time and
 * executable bit. With it the guest detects an edited skill without reading its files. As bytes it
 * is a label, then pairs of path and stamp, each string ended by a NUL. */
#pragma once

#include "lib/fs/tree.h"
#include "lib/util/map.h"

#define STAMP_SIZE 64

struct manifest_entry {
    const char *path;
    const char *stamp;
};

const char *stamp_of(char out[STAMP_SIZE], const struct stat *status);

/* Whether the file at `name` still has this stamp. */
bool stamp_matches(int dir, const char *name, const char *stamp);

void manifest_begin(struct buf *manifest, const char *label);
void manifest_add(struct buf *manifest, const char *path, const char *stamp);

const char *manifest_label(const struct buf *manifest);

/* Steps through the entries. Start with a zeroed one. */
bool manifest_next(const struct buf *manifest, struct manifest_entry *entry);

/* Maps each path to its stamp. The map points into the manifest. */
void manifest_index(const struct buf *manifest, struct map *index);
