/* Reads a tar, such as a checkpoint of an earlier release, as a change stream. */
#include <string.h>

#include "lib/util/path.h"
#include "worker/snapshot/tree/tree_editor.h"

#define BLOCK_BYTES 4096 /* one that is all zeros becomes a hole */
#define CHUNK_BYTES ((size_t)(256 * KIB))

struct converter {
    struct tar_reader *reader;
    const char *root;
    struct change_sink sink;
    struct buf chunk; /* content that has yet to be passed on */
    int64_t hole_bytes;
};

static void converter_free(struct converter *self)
{
    tar_reader_cleanup(&self->reader);
    buf_free(&self->chunk);
}

static bool emit(struct converter *self, struct change change, struct error *err)
{
    return self->sink.take(self->sink.arg, &change, err);
}

/* Passes on the hole, and then the first `len` bytes of the chunk. Drops the rest. */
static bool flush(struct converter *self, size_t len, struct error *err)
{
    struct change hole = {CHANGE_HOLE, .length = self->hole_bytes};
    struct change data = {CHANGE_DATA, .data = {self->chunk.data, len}};
    self->hole_bytes = 0;
    bool is_taken = (!hole.length || emit(self, hole, err)) && (!len || emit(self, data, err));
    buf_truncate(&self->chunk, 0);
    return is_taken;
}

static bool end_block(struct converter *self, struct error *err)
{
    static const char zeros[BLOCK_BYTES];
    size_t before = self->chunk.len - BLOCK_BYTES;
    if (memcmp(self->chunk.data + before, zeros, BLOCK_BYTES) != 0)
        return self->chunk.len < CHUNK_BYTES || flush(self, self->chunk.len, err);
    if (before && !flush(self, before, err))
        return false;
    buf_truncate(&self->chunk, 0);
    self->hole_bytes += BLOCK_BYTES;
    return true;
}

static bool write_content(void *arg, struct bytes data, struct error *err)
{
    struct converter *self = arg;
    while (data.len) {
        size_t len = MIN(data.len, BLOCK_BYTES - self->chunk.len % BLOCK_BYTES);
        buf_add(&self->chunk, data.data, len);
        data = bytes_after(data, len);
        if (self->chunk.len % BLOCK_BYTES == 0 && !end_block(self, err))
            return false;
    }
    return true;
}

static bool has_long_name(const char *path)
{
    for (size_t len = 0; *path; path++) {
        len = *path == '/' ? 0 : len + 1;
        if (len > MAX_NAME_BYTES)
            return true;
    }
    return false;
}

static char *path_in_root(const struct converter *self, const char *name, struct error *err)
{
    AUTO_FREE char *clean = path_clean_relative(name);
    if (!clean || has_long_name(clean)) {
        error_set(err, ERROR_DAMAGED, "the tar has the impossible path %.200s", name);
        return NULL;
    }
    AUTO_FREE char *path = path_join(self->root, clean);
    if (strlen(path) <= MAX_CHANGE_PATH)
        return STEAL(path);
    error_set(err, ERROR_TOO_LARGE, "the path /%.200s... is over %d bytes long", path,
              MAX_CHANGE_PATH);
    return NULL;
}

static bool convert_entry(struct converter *self, const struct tar_entry *entry, struct error *err)
{
    AUTO_FREE char *path = path_in_root(self, entry->path, err);
    if (!path)
        return false;
    bool has_valid_ns = entry->mtime_ns >= 0 && entry->mtime_ns < 1000000000;
    struct attributes attributes = {.mode = entry->mode & 07777,
                                    .mtime = entry->mtime,
                                    .mtime_ns = has_valid_ns ? (uint32_t)entry->mtime_ns : 0};
    switch (entry->type) {
    case TAR_DIR:
        return emit(self, (struct change){CHANGE_DIRECTORY, path, NULL, attributes}, err);
    case TAR_SYMLINK:
        if (!*entry->target || strlen(entry->target) > MAX_TARGET_BYTES)
            return error_set(err, ERROR_DAMAGED, "the link /%.200s has an impossible target", path);
        return emit(self, (struct change){CHANGE_SYMLINK, path, entry->target, attributes}, err);
    case TAR_HARDLINK: {
        AUTO_FREE char *source = path_in_root(self, entry->target, err);
        return source && emit(self, (struct change){CHANGE_HARDLINK, path, source}, err);
    }
    case TAR_FILE:
        return emit(self, (struct change){CHANGE_FILE, path, "", attributes}, err) &&
               tar_copy(self->reader, (struct sink){write_content, self}, err) &&
               flush(self, self->chunk.len, err) &&
               emit(self, (struct change){CHANGE_FILE_END}, err);
    default:
        return !entry->is_pipe ||
               emit(self, (struct change){CHANGE_FIFO, path, NULL, attributes}, err);
    }
}

bool changes_from_tar(struct source tar, const char *root, struct change_sink sink,
                      struct error *err)
{
    CLEANUP(converter_free) struct converter self = {tar_reader_new(tar), root, sink};
    if (!emit(&self, (struct change){CHANGE_DIRECTORY, root, .attributes.mode = 0755}, err))
        return false;
    for (struct tar_entry entry; tar_next(self.reader, &entry, err);) {
        if (entry.type == TAR_END)
            return tar_reader_finish(self.reader, &(struct tar_totals){0}, err);
        if (!convert_entry(&self, &entry, err))
            return false;
    }
    return false;
}
