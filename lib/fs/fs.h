/* Files and directories, in trees that a hostile program may have prepared or may be changing. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "lib/util/buf.h"
#include "lib/util/error.h"

/* Closes the descriptor when it leaves scope, unless fd_steal has handed it over. */
#define AUTO_FD CLEANUP(fd_close)

void fd_close(int *fd); /* accepts -1; sets *fd to -1 */
int fd_steal(int *fd);

/* These three set errno on failure, to EFBIG for input over `max_len` bytes. */
bool fs_write_all(int fd, struct bytes data);
bool fs_read_all(int fd, struct buf *out, size_t max_len);
bool fs_read_file(int dir, const char *path, struct buf *out, size_t max_len);

bool fs_write_file(int dir, const char *path, struct bytes data, mode_t mode, struct error *err);

/* An anonymous file that holds `data`, positioned at its start. -1 with errno on failure. */
int fs_memory_file(const char *name, struct bytes data);

/* Like mkdir -p. It follows links, so it is for paths that the operator or the job chose. */
bool fs_make_dirs(const char *path, mode_t mode, struct error *err);

enum fs_open {
    FS_EXISTING,
    FS_CREATE,
    FS_RECLAIM, /* also replaces a non-directory, and restores the owner's permissions */
};

/* Opens a directory below `root` without following any link. `path` is clean and relative, and ""
 * is the root itself. Returns -1 on failure. */
int fs_open_dir(int root, const char *path, enum fs_open how, struct error *err);

bool fs_exists(int dir, const char *name);
bool fs_is_same(int fd, const char *path);  /* the same inode; false if a stat fails */
bool fs_is_file(int dir, const char *path); /* or a link to one */

/* Removes a file or a tree, whatever its depth and modes. A missing one counts as removed. It never
 * enters a mount: that stays with its parents, and err->number is EBUSY. */
bool fs_remove(int dir, const char *name, struct error *err);

/* Renames, and retries for about a second on EPERM, EACCES or EBUSY, which virus scanners and
 * network file systems cause transiently. */
bool fs_rename(int from_dir, const char *from, int to_dir, const char *to, struct error *err);

struct names {
    char **items;
    size_t count;
};

#define AUTO_NAMES CLEANUP(names_free)

/* Lists a directory, sorted bytewise. */
bool fs_list(int dir, struct names *names, struct error *err);
void names_free(struct names *names);

/* Visits its names in any order and of any number, until `visit` fails. */
typedef bool fs_name_fn(void *arg, const char *name, struct error *err);
bool fs_each_name(int dir, fs_name_fn *visit, void *arg, struct error *err);
