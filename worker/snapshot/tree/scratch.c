#include "worker/snapshot/tree/scratch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define MEMORY_BYTES (256 * KIB)
#define MIN_SLOT_BYTES 64

static bool fail_io(const struct spool *file, const char *action, struct error *err)
{
    error_system(err, "%s the temporary file %s", action, file->path);
    return error_reclassify(err, ERROR_STORE_FAILED);
}

bool scratch_file_open(struct spool *file, const struct store *store, struct error *err)
{
    return file->path || spool_open(file, store->spool_dir, err);
}

bool scratch_file_read(struct spool *file, int64_t offset, void *data, size_t len,
                       struct error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(file->fd, (char *)data + done, len - done, offset + (int64_t)done));
        if (got < 0)
            return fail_io(file, "reading", err);
        if (!got) {
            memset((char *)data + done, 0, len - done);
            break;
        }
        done += (size_t)got;
    }
    return true;
}

bool scratch_file_write(struct spool *file, int64_t offset, struct bytes data, struct error *err)
{
    while (data.len) {
        ssize_t written = TEMP_FAILURE_RETRY(pwrite(file->fd, data.data, data.len, offset));
        if (written < 0)
            return fail_io(file, "writing", err);
        data = bytes_after(data, (size_t)written);
        offset += written;
    }
    return true;
}

bool piece_is_temporary(const struct piece_ref *ref)
{
    return ref->length && !ref->pack.log;
}

/* A power of two, so that a node that grows seldom moves. */
static int64_t slot_bytes(size_t len)
{
    int64_t size = MIN_SLOT_BYTES;
    while (size < (int64_t)len)
        size *= 2;
    return size;
}

static bool allocate(struct scratch *scratch, size_t len, uint32_t *offset, struct error *err)
{
    int64_t size = slot_bytes(len);
    if (scratch->size + size > MIN(scratch->max_bytes, (int64_t)UINT32_MAX))
        return error_set(err, ERROR_TOO_LARGE, "the list of files takes over %lld MiB",
                         scratch->size / MIB);
    *offset = (uint32_t)scratch->size;
    scratch->size += size;
    if (*offset >= MEMORY_BYTES)
        return scratch_file_open(&scratch->file, scratch->store, err);
    memset(buf_reserve(&scratch->memory, (size_t)size), 0, (size_t)size);
    buf_commit(&scratch->memory, (size_t)size);
    return true;
}

bool scratch_put(struct scratch *scratch, struct bytes data, struct piece_ref *ref,
                 struct error *err)
{
    uint32_t offset = ref->offset;
    bool fits = piece_is_temporary(ref) && (int64_t)data.len <= slot_bytes(ref->length);
    if (!fits && !allocate(scratch, data.len, &offset, err))
        return false;
    *ref = (struct piece_ref){.offset = offset, .length = (uint32_t)data.len};
    if (offset >= MEMORY_BYTES)
        return scratch_file_write(&scratch->file, offset, data, err);
    memcpy(scratch->memory.data + offset, data.data, data.len);
    return true;
}

bool scratch_get(struct scratch *scratch, const struct piece_ref *ref, struct buf *out,
                 struct error *err)
{
    if (ref->offset < MEMORY_BYTES) {
        buf_add(out, scratch->memory.data + ref->offset, ref->length);
        return true;
    }
    char *room = buf_reserve(out, ref->length);
    if (!scratch_file_read(&scratch->file, ref->offset, room, ref->length, err))
        return false;
    buf_commit(out, ref->length);
    return true;
}

void scratch_free(struct scratch *scratch)
{
    buf_free(&scratch->memory);
    spool_free(&scratch->file);
}
