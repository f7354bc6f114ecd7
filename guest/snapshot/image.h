/* The *image* is "/" as it was when the guest started, without what is mounted in it. An entry that
 * is still as it was then is *pristine*, and is not saved.
 *
 * If the backend has made "/" an overlay, its layers tell, and only what the upper one has at the
 * start is recorded. Otherwise the names and stamps of all files are. */
#pragma once

#include "guest/snapshot/snapshot.h"
#include "lib/fs/fs.h"

/* What the image has at a path. All zeros for nothing. */
struct image_entry {
    bool exists;
    bool has_lower_directory;
    uint64_t access;             /* of status_access */
    struct image_record *record; /* or NULL */
};

/* Call it once, before any job starts. */
bool image_record(const struct snapshot_fds *fds, struct error *err);

struct image_entry image_top(void);

/* Here and below, paths are absolute, and `parent` is the entry of the path's directory. */
struct image_entry image_find(const struct image_entry *parent, const char *path);

/* Whether the file that is at the path now is pristine. Of a directory that has a record, this says
 * nothing about its contents. */
bool image_matches(const struct image_entry *entry, const char *path, const struct statx *status);

/* Takes this for the pristine status of an entry that has a record. */
void image_refresh(const struct image_entry *entry, const struct statx *status);

/* Whether a directory's contents can change without a sign in its parent. */
bool image_has_recorded_directory(const struct image_entry *entry);

/* Visits the names that the image has in a directory, some perhaps twice. */
bool image_each_name(const struct image_entry *entry, const char *path,
                     bool (*visit)(void *arg, const char *name, struct error *err), void *arg,
                     struct error *err);

/* Opens the directory of the upper layer. -1, with errno, if there is none. */
int image_open_upper(const char *path);
