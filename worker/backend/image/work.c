/* Work directories, where images are made, and their atomic publication. */
#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "worker/backend/image/store_files.h"

#define POLL_MS 20
#define DISK_CHECK_BYTES (2 * MIB)

static bool is_running(const struct image_store *store, struct error *err)
{
    return !store->is_stopping || error_set(err, ERROR_SYSTEM, "the worker is stopping");
}

/* Images may have set-id programs, so no other user may reach them. */
static bool make_private_dir(const char *path, struct error *err)
{
    struct stat status;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || lstat(path, &status) != 0)
        return error_system(err, "making %s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return error_set(err, ERROR_SYSTEM, "%s is not a directory of the worker's user: remove it",
                         path);
    return chmod(path, 0700) == 0 || error_system(err, "setting the mode of %s", path);
}

static bool remove_child(void *dir, const char *name, struct error *err)
{
    return fs_remove(*(int *)dir, name, err);
}

bool image_work_open(struct image_work *work, const struct image_store *store, const char *subject,
                     struct error *err)
{
    work->store = store;
    work->path = mem_printf("%s/" WORK_PREFIX "%s", store->path,
                            digest_hex(digest_of(bytes_of(subject)).text));
    for (; is_running(store, err) && make_private_dir(store->path, err); clock_sleep_ms(POLL_MS)) {
        if (mkdir(work->path, 0700) != 0 && errno != EEXIST)
            return error_system(err, "making %s", work->path);
        if ((work->dir = image_lock_dir(work->path, LOCK_EX)) >= 0)
            return fs_each_name(work->dir, remove_child, &work->dir, err);
        if (errno != EWOULDBLOCK && errno != ENOENT)
            return error_system(err, "locking %s", work->path);
    }
    return false;
}

bool image_work_may_grow(void *arg, int64_t bytes, struct error *err)
{
    struct image_work *work = arg;
    if (!is_running(work->store, err))
        return false;
    if (bytes > work->store->max_bytes)
        return error_set(err, ERROR_TOO_LARGE,
                         "the image is larger than image_cache_bytes (%lld): raise that setting",
                         (long long)work->store->max_bytes);
    if (bytes < work->checked_bytes)
        return true;
    work->checked_bytes = bytes + DISK_CHECK_BYTES;
    return image_evict_for_disk(work->store, DISK_CHECK_BYTES, err);
}

/* The sync keeps a power failure from leaving an image with empty files. */
static bool write_about(const struct image_work *work, json_object *env, int64_t bytes,
                        struct error *err)
{
    AUTO_JS json_object *about = json_object_new_object();
    js_set(about, "env", js_copy(env));
    js_set_int(about, "bytes", bytes);
    return fs_write_file(work->dir, IMAGE_ABOUT, js_text(about), 0600, err) &&
           (syncfs(work->dir) == 0 || error_system(err, "writing the image to disk"));
}

bool image_work_publish(struct image_work *work, const char *id, json_object *env, int64_t bytes,
                        struct error *err)
{
    const struct image_store *store = work->store;
    if (image_store_has(store, id))
        return true;
    if (!write_about(work, env, bytes, err))
        return false;

    /* One at a time, or two could count on the same room. */
    AUTO_IMAGE_WORK struct image_work turn = IMAGE_WORK_NONE;
    if (!image_work_open(&turn, store, "publishing", err))
        return false;
    if (image_store_has(store, id))
        return true;
    AUTO_FREE char *path = image_store_path(store, id);
    /* The directory exists if someone has deleted a part of it. */
    if (!fs_remove(AT_FDCWD, path, err) || !image_evict_for_cache(store, bytes, err) ||
        !fs_rename(AT_FDCWD, work->path, AT_FDCWD, path, err))
        return false;
    fd_close(&work->dir);
    return true;
}

void image_work_close(struct image_work *work)
{
    struct error err;
    if (work->dir >= 0 && !fs_remove(AT_FDCWD, work->path, &err))
        log_warning("%s", err.message);
    fd_close(&work->dir);
    mem_set(&work->path, NULL);
}
