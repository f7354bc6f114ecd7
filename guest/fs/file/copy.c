#include "guest/fs/file/copy.h"

#include <unistd.h>

#include "lib/fs/fs.h"

#define BLOCK (96 * KIB) /* below malloc's mmap threshold */
#define FREED_AT_ONCE (4 * MIB)

bool copy_range(struct copy *copy, int64_t offset, int64_t len, struct error *err)
{
    AUTO_FREE char *block = mem_resize(NULL, BLOCK);
    for (int64_t freed = offset; len > 0;) {
        if (copy->job && !file_may_continue(copy->job, err))
            return false;
        ssize_t got = pread(copy->from, block, (size_t)MIN(len, BLOCK), offset);
        if (got == 0)
            break;
        if (got < 0 || !fs_write_all(copy->to, (struct bytes){block, (size_t)got}))
            return file_fail(err, copy->path);
        copy->copied += got;
        offset += got;
        len -= got;
        if (copy->frees_source && offset - freed >= FREED_AT_ONCE) {
            fallocate(copy->from, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, freed,
                      offset - freed);
            freed = offset;
        }
    }
    return true;
}
