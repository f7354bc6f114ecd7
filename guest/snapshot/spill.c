#include "guest/snapshot/spill.h"

#include <errno.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "guest/snapshot/roots.h"
#include "lib/fs/fs.h"

#define READ_BYTES ((size_t)(256 * KIB))

/* The file systems that set no times for mappings are in memory, or remote. */
static void spill_open(struct spill *spill)
{
    ROOTS_EACH (root) {
        struct statvfs disk;
        if (spill->is_open || !root->has_mapping_times || statvfs(root->path, &disk) != 0)
            continue;
        spill->room = disk.f_bavail * disk.f_frsize / 2;
        spill->fd = spill->room ? open(root->path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
        spill->is_open = spill->fd >= 0;
    }
}

bool spill_add(struct spill *spill, struct bytes data)
{
    spill_open(spill);
    if (!spill->is_open || spill->len + data.len > spill->room)
        return false;
    if (lseek(spill->fd, (off_t)spill->len, SEEK_SET) < 0 || !fs_write_all(spill->fd, data)) {
        spill->room = 0;
        return false;
    }
    spill->len += data.len;
    return true;
}

bool spill_read(const struct spill *spill, size_t offset, struct buf *block, struct error *err)
{
    size_t len = MIN(spill->len - offset, READ_BYTES);
    buf_truncate(block, 0);
    errno = EIO;
    if (pread(spill->fd, buf_reserve(block, len), len, (off_t)offset) != (ssize_t)len)
        return error_system(err, "reading the changes that were set aside");
    buf_commit(block, len);
    return true;
}

void spill_free(struct spill *spill)
{
    if (spill->is_open)
        close(spill->fd);
    *spill = (struct spill){0};
}
