#include "lib/store/store_dir_cas.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/store/store.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define LOCK_TIMEOUT_MS 1000 /* after this, the holder is assumed to be paused */
#define LOCK_POLL_MS 5
#define MAX_LOCK_TRIES 8
#define ABANDONED_SEC 600
#define RESERVED_NAME "reserved" /* an empty directory, for a writer on a full disk */

/* False with errno, which is EWOULDBLOCK after the timeout. */
static bool await_lock(int fd)
{
    int64_t deadline_ms = clock_ms() + LOCK_TIMEOUT_MS;
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_ms() >= deadline_ms)
            return false;
        clock_sleep_ms(LOCK_POLL_MS);
    }
    return true;
}

static bool take_lock(struct dir_cas *cas, struct error *err)
{
    AUTO_FREE char *path = mem_printf("%s" STORE_LOCK, cas->path);
    for (int tries = 0; tries < MAX_LOCK_TRIES; tries++) {
        fd_close(&cas->lock);
        cas->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        bool is_held = cas->lock >= 0 && await_lock(cas->lock);
        if (!is_held && errno != EWOULDBLOCK)
            return error_system(err, "locking %s", path);
        if (!fs_is_same(cas->lock, path)) /* the file was unlinked, so its lock is void */
            continue;
        if (is_held)
            return true;
        if (unlink(path) != 0 && errno != ENOENT)
            return error_system(err, "breaking the lock %s", path);
    }
    return error_set(err, ERROR_CONFLICT, "other processes keep writing %s", cas->path);
}

/* Falls back on the reserved directory, so that documents can be removed from a full disk. */
static bool make_private_directory(const char *writers, const char *path, struct error *err)
{
    AUTO_FREE char *reserved = path_join(writers, RESERVED_NAME);
    if (!fs_make_dirs(writers, 0777, err))
        return false;
    if (mkdir(path, 0777) == 0)
        return true;
    error_system(err, "making %s", path);
    return err->code == ERROR_DISK_FULL && rename(reserved, path) == 0;
}

static bool is_abandoned(int writers, const char *name)
{
    struct stat status;
    return !text_equal(name, RESERVED_NAME) && fstatat(writers, name, &status, 0) == 0 &&
           status.st_ctime < clock_wall_ms() / 1000 - ABANDONED_SEC;
}

/* Also removes the directories that dead writers of any document have left. */
static bool abort_others(const char *writers, const char *prefix, const char *own_name,
                         struct error *err)
{
    AUTO_FD int dir = open(writers, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    if (dir < 0)
        return error_system(err, "opening %s", writers);
    if (!fs_list(dir, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        struct error ignored;
        if (text_equal(name, own_name))
            continue;
        if (text_starts(name, prefix)) {
            if (!fs_remove(dir, name, err))
                return error_prefix(err, "aborting another writer in %s", writers);
        } else if (is_abandoned(dir, name)) {
            fs_remove(dir, name, &ignored);
        }
    }
    return true;
}

bool dir_cas_begin(struct dir_cas *cas, const char *root, const char *key, struct error *err)
{
    *cas = (struct dir_cas){.path = path_join(root, key), .lock = -1};
    if (!take_lock(cas, err))
        return false;
    char token[17];
    AUTO_FREE char *writers = path_join(root, STORE_WRITERS);
    AUTO_FREE char *prefix = mem_printf("%.32s-", digest_hex(digest_of(bytes_of(key)).text));
    cas->own_dir = mem_printf("%s/%s%s", writers, prefix, token_make(token, sizeof token));
    return make_private_directory(writers, cas->own_dir, err) &&
           abort_others(writers, prefix, path_base(cas->own_dir), err);
}

static bool move(const struct dir_cas *cas, const char *from, const char *to, struct error *err)
{
    if (fs_rename(AT_FDCWD, from, AT_FDCWD, to, err))
        return true;
    if (err->number == ENOENT || err->number == ESTALE)
        error_set(err, ERROR_CONFLICT, "another process has begun to write %s", cas->path);
    return false;
}

bool dir_cas_replace(struct dir_cas *cas, const char *file, struct error *err)
{
    AUTO_FREE char *staged = path_join(cas->own_dir, "new");
    return move(cas, file, staged, err) && move(cas, staged, cas->path, err);
}

bool dir_cas_remove(struct dir_cas *cas, struct error *err)
{
    AUTO_FREE char *removed = path_join(cas->own_dir, "old");
    return move(cas, cas->path, removed, err);
}

void dir_cas_end(struct dir_cas *cas)
{
    if (!cas->path)
        return;
    if (cas->own_dir) {
        struct error ignored;
        AUTO_FREE char *writers = path_parent(cas->own_dir);
        AUTO_FREE char *reserved = path_join(writers, RESERVED_NAME);
        fs_remove(AT_FDCWD, cas->own_dir, &ignored);
        mkdir(reserved, 0777);
    }
    fd_close(&cas->lock);
    free(cas->own_dir);
    free(cas->path);
    *cas = (struct dir_cas){0};
}
