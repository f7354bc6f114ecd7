/* A pause is too short to read a log or a download of gigabytes. Of a large file that has only been
 * appended to, it therefore reads just the end. The rest was read before the pause, and is checked
 * after it: if that has not changed, it is taken to have been the same in between. */
#include <unistd.h>

#include "guest/snapshot/content.h"
#include "guest/snapshot/inodes.h"
#include "guest/snapshot/pause.h"
#include "guest/snapshot/private.h"

#define MIN_BYTES (32 * MIB)
#define MAX_FILES 64

struct appended_file {
    uint64_t inode;
    int fd;
    struct chunks *chunks;
};

size_t appended_skip(struct scan *scan, const struct look *look, int fd, struct chunks *known)
{
    const struct version *now = &look->entry->now;
    if (!pause_is_active() || scan->is_pausing || !known || !known->is_appended ||
        now->inode != look->inode || now->chunks != known || now->bytes < MIN_BYTES ||
        (int64_t)look->status.stx_size < now->bytes ||
        open_files_uses(&scan->round.open_files, look->inode) & USE_MAPPED ||
        scan->appended_count == MAX_FILES)
        return 0;
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own_fd < 0)
        return 0;
    scan->appended = mem_grow(scan->appended, scan->appended_count, sizeof *scan->appended);
    scan->appended[scan->appended_count++] =
        (struct appended_file){look->inode, own_fd, chunks_retain(known)};
    return known->count - 1;
}

static void read_again(uint64_t inode)
{
    struct entry *entry = inodes_first_name(inode);
    if (!entry)
        return;
    if (entry->now.type == ENTRY_FILE && entry->now.chunks)
        entry->now.chunks->is_appended = false;
    index_mark(entry, MARK_READ);
}

bool scan_check_appended(struct scan *scan)
{
    bool are_same = true;
    for (size_t i = 0; i < scan->appended_count; i++) {
        struct appended_file *file = &scan->appended[i];
        if (!content_starts_with(file->fd, file->chunks->items, file->chunks->count - 1,
                                 (struct progress){scan_continue, scan})) {
            read_again(file->inode);
            are_same = false;
        }
        close(file->fd);
        chunks_release(file->chunks);
    }
    free(STEAL(scan->appended));
    scan->appended_count = 0;
    return are_same;
}
