#include "guest/exec/backlog.h"

#include <unistd.h>

#include "lib/fs/fs.h"

#define SMALL_BYTES (64 * KIB)
#define LARGE_BYTES MIB
#define MAX_LARGE 32

static int large_count;

bool backlogs_can_grow(void)
{
    return large_count < MAX_LARGE;
}

int64_t backlog_start(const struct backlog *backlog)
{
    return backlog->total - (int64_t)backlog->kept.len;
}

bool backlog_is_full(const struct backlog *backlog, int64_t keep_from)
{
    return backlog->total - keep_from >=
           (backlog->is_large || backlogs_can_grow() ? LARGE_BYTES : SMALL_BYTES);
}

bool backlog_read(struct backlog *backlog, int64_t keep_from)
{
    char block[65536];
    ssize_t len = read(backlog->fd, block, sizeof block);
    if (len <= 0)
        return false;
    buf_add(&backlog->kept, block, (size_t)len);
    backlog->total += len;
    if (backlog->total > SMALL_BYTES && !backlog->is_large && backlogs_can_grow()) {
        backlog->is_large = true;
        large_count++;
    }
    int64_t start =
        MIN(keep_from, backlog->total - (backlog->is_large ? LARGE_BYTES : SMALL_BYTES));
    if (start > backlog_start(backlog))
        buf_consume(&backlog->kept, (size_t)(start - backlog_start(backlog)));
    return true;
}

void backlog_free(struct backlog *backlog)
{
    large_count -= backlog->is_large;
    backlog->is_large = false;
    fd_close(&backlog->fd);
    buf_free(&backlog->kept);
}
