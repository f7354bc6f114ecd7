#include "guest/exec/capture.h"

#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/base/identity.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define SURE_TO_FIT (64 * KIB)
#define MAX_FILE (64 * MIB)
#define FILES_KEPT ((size_t)32)
#define MAX_FILES_EXAMINED (FILES_KEPT + (size_t)2 * MAX_ACTIVE_RUNS)
/* One file gets 1/16 of the disk, the open ones 2/16, and the old ones 1/16. */
#define DISK_FRACTION 16

static LIST_HEAD(, capture) spilling;
static int64_t open_bytes;

void capture_init(struct capture *capture, const char *name, uid_t user, size_t limit,
                  bool may_spill)
{
    *capture = (struct capture){
        .name = name, .user = user, .limit = limit, .file = -1, .file_is_truncated = !may_spill};
}

static bool is_open(const char *name)
{
    struct capture *capture;
    LIST_FOREACH (capture, &spilling, link)
        if (text_equal(path_base(capture->path), name))
            return true;
    return false;
}

/* Names start with the time, so the newest come last. Those of running jobs are not old. */
static void remove_old_files(int dir, int64_t room)
{
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    fs_list(dir, &names, &ignored);
    for (size_t i = names.count, age = 0; i-- > 0 && age < MAX_FILES_EXAMINED;) {
        struct stat status = {0};
        if (is_open(names.items[i]))
            continue;
        fstatat(dir, names.items[i], &status, AT_SYMLINK_NOFOLLOW);
        room -= status.st_size;
        if (++age >= FILES_KEPT || room < 0)
            unlinkat(dir, names.items[i], 0);
    }
}

/* Sets the size limits. Spill files must not fill the workspace. */
static void make_room(struct capture *capture, int dir)
{
    struct statfs disk;
    bool has_size = fstatfs(dir, &disk) == 0 && disk.f_blocks;
    int64_t share =
        has_size ? (int64_t)disk.f_blocks * disk.f_bsize / DISK_FRACTION : INT64_MAX / 2;
    int64_t half_free = has_size ? (int64_t)disk.f_bavail * disk.f_bsize / 2 : INT64_MAX / 2;
    remove_old_files(dir, share);
    capture->max_file_bytes = MIN(MAX_FILE, share);
    capture->max_open_bytes = MIN(2 * share, half_free + open_bytes / 2);
}

static void write_within_limits(struct capture *capture, struct bytes data)
{
    int64_t room =
        MIN(capture->max_file_bytes - capture->file_bytes, capture->max_open_bytes - open_bytes);
    size_t len = MIN(data.len, (size_t)MAX(room, 0));
    capture->file_is_truncated =
        !fs_write_all(capture->file, (struct bytes){data.data, len}) || len < data.len;
    capture->file_bytes += (int64_t)len;
    open_bytes += (int64_t)len;
}

static void open_file(struct capture *capture)
{
    static unsigned count;
    struct error ignored;
    AUTO_FD int workspace = workspace_open(&ignored);
    AUTO_FD int dir = fs_open_dir(workspace, OUTPUT_DIR, FS_RECLAIM, &ignored);
    make_room(capture, dir);
    AUTO_FREE char *name =
        mem_printf("%lld-%u.%s", (long long)clock_wall_ms(), ++count, capture->name);
    capture->file = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    capture->file_is_truncated = capture->file < 0;
    if (capture->file < 0)
        return;
    identity_share_file(capture->file, capture->user); /* else it is only more private */
    capture->path = mem_printf(WORKSPACE "/" OUTPUT_DIR "/%s", name);
    LIST_INSERT_HEAD(&spilling, capture, link);
    write_within_limits(capture, buf_bytes(&capture->kept));
}

static void write_file(struct capture *capture, struct bytes data)
{
    if (capture->total + (int64_t)data.len <= MIN((int64_t)capture->limit, SURE_TO_FIT))
        return;
    if (capture->file < 0 && !capture->file_is_truncated)
        open_file(capture);
    if (!capture->file_is_truncated)
        write_within_limits(capture, data);
}

static void drop_middle(struct capture *capture)
{
    struct buf *kept = &capture->kept;
    size_t head = capture->limit / 2;
    size_t tail = capture->limit - head;
    if (kept->len <= capture->limit)
        return;
    memmove(kept->data + head, kept->data + kept->len - tail, tail);
    buf_truncate(kept, capture->limit);
}

void capture_add(struct capture *capture, struct bytes data)
{
    write_file(capture, data);
    capture->total += (int64_t)data.len;
    buf_add(&capture->kept, data.data, data.len);
    if (capture->kept.len > 2 * capture->limit)
        drop_middle(capture);
}

json_object *capture_finish(struct capture *capture, struct buf *raw)
{
    drop_middle(capture);
    AUTO_BUF struct buf kept = capture->kept;
    AUTO_FREE char *path = capture->path;
    if (path)
        LIST_REMOVE(capture, link);
    open_bytes -= capture->file_bytes;
    fd_close(&capture->file);
    buf_add(raw, kept.data, kept.len);
    return output_sizes_write(
        &(struct output_sizes){.total = capture->total,
                               .kept = (int64_t)kept.len,
                               .path = path,
                               .path_is_cut = path && capture->file_is_truncated});
}
