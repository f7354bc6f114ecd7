/* What the files of a scan share. */
#pragma once

#include "guest/snapshot/image.h"
#include "guest/snapshot/scan.h"
#include "guest/snapshot/status.h"

/* One look at one entry. The scan's path is the entry's. */
struct look {
    struct entry *entry;
    struct root *root;
    const struct look *parent;
    unsigned marks; /* those that are left to act on */
    int *dir;       /* its parent, which a deep directory may close */
    size_t depth;
    struct statx status;
    uint64_t inode;
    bool is_recent;           /* a further change might leave its stamp as it is */
    struct image_entry image; /* what the image has there, if the root has one */
    bool is_pristine;
};

/* --- scan.c --- */

/* Call it often. It is output_continue, and the scan's other periodic work. */
bool scan_continue(void *scan, struct error *err);

/* Whether another process may have run since the round began. */
bool scan_may_be_disturbed(const struct scan *scan);

/* The length of the path that a change of the entry has. */
size_t scan_change_path_len(const struct scan *scan, const struct look *look);

/* Adds a change at the entry's path. It is tentative until scan_apply. */
void scan_add(struct scan *scan, const struct look *look, struct change change);

/* Keeps the changes, and gives the entry this version. */
bool scan_apply(struct scan *scan, const struct look *look, struct version version,
                struct error *err);

/* --- scan_entry.c --- */

/* These handle all that is queued at the entry and below it. */
bool scan_entry(struct scan *scan, struct look *look, struct error *err);
bool scan_directory(struct scan *scan, struct look *look, struct error *err); /* scan_directory.c */
bool scan_file(struct scan *scan, struct look *look, struct error *err);      /* scan_file.c */

/* Opens the entry for reading, with these further flags. */
int look_open(const struct look *look, int flags);

/* status_attributes for the entry, which is open as `fd`, or is a link or a pipe with -1. */
bool look_attributes(struct scan *scan, const struct look *look, int fd,
                     struct attributes *attributes);

/* A version with the look's inode, stamp and birth. */
struct version look_version(const struct look *look, enum entry_type type);

/* Whether the entry's version has this inode and stamp, and can be trusted for that. */
bool look_is_unchanged(const struct look *look);

/* An entry that has the inode in the base, or NULL. */
const struct entry *look_find_original(const struct scan *scan, const struct look *look);

/* Records the stamp of an entry that needs no change. */
void look_refresh(const struct look *look, const struct version *version);

/* Handles the errno of a call on the entry: it is gone, is left out, or fails the scan. */
bool look_fail(struct scan *scan, struct look *look, struct error *err);

/* Leaves the entry to the next round. Returns true. */
bool look_again(struct scan *scan, const struct look *look);

/* --- scan_image.c: the root that is saved as a difference from the image --- */

/* Sets *is_handled if the entry is pristine, or needs a whiteout. Otherwise the worker has its
 * parent afterwards. `exists` says whether the look has a status. */
bool scan_against_image(struct scan *scan, struct look *look, bool exists, bool *is_handled,
                        struct error *err);

/* Queues /workspace and /tmp if their mode or owner has changed, of which "/" gets no event. */
void scan_queue_other_roots(const struct root *image_root);

/* Queues the names of the image that the directory, which is open as `fd`, may have lost. */
bool scan_queue_image_names(const struct scan *scan, const struct look *look, int fd,
                            struct error *err);

/* --- scan_appended.c --- */

/* How many of the known chunks of the file that is open as `fd` need not be read now. */
size_t appended_skip(struct scan *scan, const struct look *look, int fd, struct chunks *known);

/* --- scan_access.c: reading what its owner may not --- */

enum access {
    ACCESS_AS_IS,
    ACCESS_UNLOCKED, /* call access_relock */
    ACCESS_DEFERRED, /* others would see the chmod, so it needs a pause */
};

/* Adds the permissions that reading the entry needs, while nothing else runs. */
enum access access_unlock(struct scan *scan, const struct look *look);
void access_relock(struct scan *scan, const struct look *look);

/* Lets others run again once the last chmod is in an earlier tick, which `waits` waits for. */
void access_release(struct scan *scan, bool waits);
