/* The roots of a fork may be an overlay, whose lower layer is the first base. The index then starts
 * empty, and loads an entry from that layer when the upper one shows that it may have changed. So
 * the cost follows the upper layer, and only its directories are listed and watched. */
#pragma once

#include "guest/snapshot/index.h"
#include "guest/snapshot/output.h"
#include "guest/snapshot/restore.h"
#include "guest/snapshot/snapshot.h"

void overlay_init(const struct snapshot_fds *fds);

/* Makes the lower layer the base of an empty index. False if there is none. */
bool overlay_become_base(void);

/* index_add_child, which first loads the name if the lower layer has it. */
struct entry *overlay_add_child(struct directory *directory, const char *name);

/* Opens the upper layer's directory at an absolute path. -1, with errno, if there is none. */
int overlay_open_upper(const char *path);

/* Loads the names that the upper layer hides, as a rename from there leaves one. */
void overlay_load_hidden(struct root *root);

/* Loads all below a directory. One that leaves its path must be loaded first. */
bool overlay_load_tree(struct directory *directory, struct progress progress, struct error *err);

/* Records a file with several names, which has this absolute path and st_ino. */
void overlay_note_link(struct root *root, const char *path, uint64_t number);

/* Loads the whole root if a file of the lower layer is known to have other names there. */
bool overlay_load_links(struct root *root, struct progress progress, struct error *err);

/* For a guest that unpacks a lower layer: stores a file's chunks for the forks. */
void overlay_store_chunks(uint64_t number, const struct restore_chunk *chunks, size_t count);
