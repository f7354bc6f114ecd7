#include "lib/fs/spool.h"

#include <errno.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/token.h"

#define WRITE_BACK_STEP (8 * MIB)
#define READ_SIZE (256 * KIB)

static bool spool_error(const char *action, const char *path, struct error *err)
{
    error_system(err, "%s the temporary file %s", action, path);
    if (err->code == ERROR_DISK_FULL)
        error_set(err, ERROR_DISK_FULL,
                  "the disk for the blob store's files is full: %s. Make room on it", err->message);
    return error_reclassify(err, ERROR_STORE_FAILED);
}

bool spool_open(struct spool *spool, const char *dir, struct error *err)
{
    char name[SPOOL_DIGITS + 1];
    AUTO_FREE char *path = mem_printf("%s/" SPOOL_PREFIX "%s", dir, token_make(name, sizeof name));
    if (!fs_make_dirs(dir, 0777, err))
        return error_reclassify(err, ERROR_STORE_FAILED);
    spool->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, spool->durable ? 0666 : 0600);
    if (spool->fd < 0)
        return spool_error("creating", path, err);
    if (!spool->durable)
        unlink(path);
    spool->path = STEAL(path);
    return true;
}

bool spool_write(struct spool *spool, struct bytes data, struct error *err)
{
    hasher_add(&spool->hasher, data.data, data.len);
    if (!fs_write_all(spool->fd, data))
        return spool_error("writing", spool->path, err);
    spool->size += (int64_t)data.len;
    if (spool->durable && spool->size - spool->flushed >= WRITE_BACK_STEP) {
        sync_file_range(spool->fd, spool->flushed, spool->size - spool->flushed,
                        SYNC_FILE_RANGE_WRITE);
        spool->flushed = spool->size;
    }
    return true;
}

static bool write_to_spool(void *arg, struct bytes data, struct error *err)
{
    return spool_write(arg, data, err);
}

struct sink spool_sink(struct spool *spool)
{
    return (struct sink){write_to_spool, spool};
}

struct digest spool_digest(struct spool *spool)
{
    return hasher_finish(&spool->hasher);
}

bool spool_copy(struct spool *spool, int64_t offset, int64_t len, struct sink sink,
                struct error *err)
{
    AUTO_FREE char *block = mem_resize(NULL, (size_t)MIN(len, READ_SIZE));
    for (int64_t end = offset + len; offset < end;) {
        errno = EIO;
        ssize_t got = pread(spool->fd, block, (size_t)MIN(end - offset, READ_SIZE), offset);
        if (got <= 0)
            return spool_error("reading", spool->path, err);
        if (!sink.write(sink.arg, (struct bytes){block, (size_t)got}, err))
            return false;
        offset += got;
    }
    return true;
}

void spool_free(struct spool *spool)
{
    if (spool->path) {
        unlink(spool->path);
        close(spool->fd);
    }
    free(spool->path);
    hasher_free(&spool->hasher);
    *spool = (struct spool){0};
}
