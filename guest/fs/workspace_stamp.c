#include "guest/fs/workspace_stamp.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "guest/fs/open_files.h"
#include "guest/fs/workspace_scan.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/paths.h"

#define TICK_MS 20 /* two changes within one tick of the kernel's clock get the same time */
#define MAX_HASHED_BYTES (256 * MIB)
#define READ_SIZE ((size_t)(64 * KIB))

struct stamping {
    uint64_t hash; /* FNV-1a; a sandbox that forges a collision loses only its own changes */
    int64_t count;
    int64_t latest_ms;
    int64_t hashed_bytes;
    bool trusts_times;
    bool is_unknown;
    const struct open_files *open_files;
};

/* On other file systems, tmpfs among them, a process can write through a mapping and never change a
 * time. */
static bool sets_times_for_mappings(int workspace)
{
    struct statfs status;
    if (fstatfs(workspace, &status) != 0)
        return false;
    uint32_t type = (uint32_t)status.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
}

static void mix(struct stamping *stamping, const void *data, size_t len)
{
    uint64_t hash = stamping->hash;
    for (size_t i = 0; i < len; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    stamping->hash = hash;
}

static bool mix_file(struct stamping *stamping, const struct tree_item *item)
{
    if (item->status.st_size > MAX_HASHED_BYTES - stamping->hashed_bytes)
        return false;
    AUTO_FD int fd = openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_FREE char *block = mem_resize(NULL, READ_SIZE);
    while (fd >= 0 && stamping->hashed_bytes <= MAX_HASHED_BYTES) {
        ssize_t len = read(fd, block, READ_SIZE);
        if (len <= 0)
            return len == 0;
        mix(stamping, block, (size_t)len);
        stamping->hashed_bytes += len;
    }
    return false;
}

static bool mix_link(struct stamping *stamping, const struct tree_item *item)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(item->dir, item->name, target, sizeof target);
    mix(stamping, target, (size_t)MAX(len, 0));
    return len >= 0;
}

/* A ctime without nanoseconds is from a file system with whole seconds, or workspace_scan has
 * zeroed it. */
static bool mix_content_if_needed(struct stamping *stamping, const struct tree_item *item)
{
    const struct stat *status = &item->status;
    bool trusts_times = stamping->trusts_times && status->st_ctim.tv_nsec != 0;
    if (S_ISLNK(status->st_mode))
        return trusts_times || mix_link(stamping, item);
    if (!S_ISREG(status->st_mode))
        return true;
    return (trusts_times && !open_files_may_change(stamping->open_files, status)) ||
           mix_file(stamping, item);
}

static enum tree_step stamp_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct stamping *stamping = arg;
    const struct stat *status = &item->status;
    if (text_equal(item->path, OWN_DIR)) /* TMP_DIR comes and goes in it */
        return TREE_CONTINUE;
    int64_t metadata[] = {item->fault,
                          status->st_mode,
                          status->st_size,
                          status->st_mtim.tv_sec,
                          status->st_mtim.tv_nsec,
                          status->st_ctim.tv_sec,
                          status->st_ctim.tv_nsec};
    mix(stamping, item->path, strlen(item->path) + 1);
    for (size_t i = 0; i < sizeof metadata; i++)
        mix(stamping, &(unsigned char){(unsigned char)((uint64_t)metadata[i / 8] >> (i % 8 * 8))},
            1);
    stamping->count++;
    stamping->latest_ms =
        MAX(stamping->latest_ms, status->st_ctim.tv_sec * 1000 + status->st_ctim.tv_nsec / 1000000);
    if (!item->fault && !stamping->is_unknown)
        stamping->is_unknown = !mix_content_if_needed(stamping, item);
    return TREE_CONTINUE;
}

bool workspace_stamp(int workspace, const atomic_bool *overlaps_job,
                     char stamp[WORKSPACE_STAMP_SIZE], struct error *err)
{
    /* A file that is mapped or opened after the scan gets a time after `began_ms`. */
    int64_t began_ms = clock_wall_ms();
    AUTO_OPEN_FILES struct open_files open_files = open_files_scan();
    struct stamping stamping = {.hash = 0xcbf29ce484222325,
                                .trusts_times = sets_times_for_mappings(workspace),
                                .open_files = &open_files};
    if (!workspace_scan(workspace, stamp_item, &stamping, err))
        return false;
    snprintf(stamp, WORKSPACE_STAMP_SIZE, "%llx-%llx", (unsigned long long)stamping.count,
             (unsigned long long)stamping.hash);

    bool has_writers = open_files.process_count || open_files.is_incomplete;
    int64_t tick_left_ms = stamping.latest_ms + TICK_MS - began_ms;
    if (tick_left_ms > 0 && !has_writers) /* so that the next job's changes are in a later tick */
        clock_sleep_ms(MIN(tick_left_ms, TICK_MS));
    if (stamping.is_unknown || (tick_left_ms > 0 && (has_writers || *overlaps_job)))
        token_make(stamp, WORKSPACE_STAMP_SIZE);
    return true;
}
