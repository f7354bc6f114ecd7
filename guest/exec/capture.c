#include "guest/exec/capture.h"

#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"

#define SURE_TO_FIT (64 * KIB)
#define MAX_FILE (64 * MIB)
#define FILES_KEPT ((size_t)32)
#define DISK_FRACTION 16 /* a new file gets 1/16 of the disk, and so do all the old ones */

void capture_init(struct capture *capture, const char *name, size_t limit, bool may_spill)
{
    *capture =
        (struct capture){.name = name, .limit = limit, .file = -1, .file_is_truncated = !may_spill};
}

/* Names start with the time, so the newest come last. */
static void remove_old_files(int dir, int64_t room)
{
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    fs_list(dir, &names, &ignored);
    for (size_t age = 1; age <= MIN(names.count, 2 * FILES_KEPT); age++) {
        struct stat status = {0};
        const char *name = names.items[names.count - age];
        fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW);
        room -= status.st_size;
        if (age >= FILES_KEPT || room < 0)
            unlinkat(dir, name, 0);
    }
}

/* Returns the size limit of a new file. Spill files must not fill the workspace. */
static int64_t make_room(int dir)
{
    struct statfs disk;
    bool has_size = fstatfs(dir, &disk) == 0 && disk.f_blocks;
    int64_t share = has_size ? (int64_t)disk.f_blocks * disk.f_bsize / DISK_FRACTION : INT64_MAX;
    int64_t half_free = has_size ? (int64_t)disk.f_bavail * disk.f_bsize / 2 : INT64_MAX;
    remove_old_files(dir, share);
    return MIN(MAX_FILE, MIN(share, half_free));
}

static void open_file(struct capture *capture)
{
    static unsigned count;
    struct error ignored;
    AUTO_FD int workspace = workspace_open(&ignored);
    AUTO_FD int dir = fs_open_dir(workspace, OUTPUT_DIR, FS_RECLAIM, &ignored);
    capture->max_file_bytes = make_room(dir);
    AUTO_FREE char *name =
        mem_printf("%lld-%u.%s", (long long)clock_wall_ms(), ++count, capture->name);
    capture->file = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (capture->file >= 0)
        capture->path = mem_printf(WORKSPACE "/" OUTPUT_DIR "/%s", name);
    capture->file_is_truncated =
        capture->file < 0 || !fs_write_all(capture->file, buf_bytes(&capture->kept));
}

static void write_file(struct capture *capture, struct bytes data)
{
    if (capture->total + (int64_t)data.len <= MIN((int64_t)capture->limit, SURE_TO_FIT))
        return;
    if (capture->file < 0 && !capture->file_is_truncated)
        open_file(capture);
    if (capture->file_is_truncated)
        return;
    size_t len = MIN(data.len, (size_t)MAX(capture->max_file_bytes - capture->total, 0));
    capture->file_is_truncated =
        !fs_write_all(capture->file, (struct bytes){data.data, len}) || len < data.len;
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
    fd_close(&capture->file);
    buf_add(raw, kept.data, kept.len);
    return output_sizes_write(
        &(struct output_sizes){.total = capture->total,
                               .kept = (int64_t)kept.len,
                               .path = path,
                               .path_is_cut = path && capture->file_is_truncated});
}
