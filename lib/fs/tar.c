#include "lib/fs/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

#include "lib/fs/fs.h"

#define BATCH_SIZE ((size_t)(64 * KIB))

/* libarchive holds a sparse file's whole map in memory, with no limit of its own. */
#define MAX_HEADER (4 * MIB)

struct tar_writer {
    struct archive *archive;
    struct archive_entry *entry;
    struct sink sink;
    bool is_exact;
    struct buf batch; /* headers and small files, so that the sink sees few writes */
    struct tar_totals totals;
    struct error failure;
};

struct tar_reader {
    struct archive *archive;
    struct source source;
    struct tar_totals totals;
    int64_t size;       /* of the current entry */
    int64_t header_end; /* the byte count by which the current header must end, or 0 */
    bool opened;
    bool at_eof;
    struct error failure;
};

static bool write_to_fd(void *arg, struct bytes data, struct error *err)
{
    return fs_write_all(*(int *)arg, data) || error_system(err, "writing");
}

struct sink sink_to_fd(int *fd)
{
    return (struct sink){write_to_fd, fd};
}

static bool write_to_buf(void *arg, struct bytes data, struct error *err)
{
    (void)err;
    buf_add(arg, data.data, data.len);
    return true;
}

struct sink sink_to_buf(struct buf *buf)
{
    return (struct sink){write_to_buf, buf};
}

/* Reports the failure of a sink or source if there was one, else libarchive's own. */
static bool archive_failure(struct archive *archive, const struct error *failure, struct error *err)
{
    const char *text = archive_error_string(archive);
    if (!failure->code)
        return error_set(err, ERROR_DAMAGED, "%s", text ? text : "the archive is damaged");
    *err = *failure;
    return false;
}

static bool flush_batch(struct tar_writer *writer)
{
    bool written =
        !writer->batch.len ||
        writer->sink.write(writer->sink.arg, buf_bytes(&writer->batch), &writer->failure);
    buf_truncate(&writer->batch, 0);
    return written;
}

static la_ssize_t on_write(struct archive *archive, void *arg, const void *data, size_t len)
{
    (void)archive;
    struct tar_writer *writer = arg;
    if (writer->failure.code)
        return -1;
    writer->totals.bytes += (int64_t)len;
    bool written;
    if (len < BATCH_SIZE) {
        buf_add(&writer->batch, data, len);
        written = writer->batch.len < BATCH_SIZE || flush_batch(writer);
    } else {
        written = flush_batch(writer) &&
                  writer->sink.write(writer->sink.arg, (struct bytes){data, len}, &writer->failure);
    }
    return written ? (la_ssize_t)len : -1;
}

static struct tar_writer *writer_new(struct sink sink, bool is_exact)
{
    struct tar_writer *writer = mem_alloc(sizeof *writer);
    writer->sink = sink;
    writer->archive = archive_write_new();
    writer->entry = archive_entry_new();
    writer->is_exact = is_exact;
    if (!writer->archive || !writer->entry ||
        (is_exact ? archive_write_set_format_pax
                  : archive_write_set_format_gnutar)(writer->archive) ||
        (is_exact &&
         archive_write_set_format_option(writer->archive, "pax", "xattrheader", "SCHILY")) ||
        archive_write_set_bytes_per_block(writer->archive, 0) ||
        archive_write_open(writer->archive, writer, NULL, on_write, NULL))
        abort();
    return writer;
}

struct tar_writer *tar_writer_new(struct sink sink)
{
    return writer_new(sink, false);
}

struct tar_writer *tar_writer_new_exact(struct sink sink)
{
    return writer_new(sink, true);
}

/* In a UTF-8 locale, libarchive normalises the names of a pax. In the C locale it warns, and writes
 * a name that is not ASCII as it is. Its option for that marks all entries, and GNU tar then
 * complains of each. */
static bool write_header(struct tar_writer *writer)
{
    if (!writer->is_exact)
        return archive_write_header(writer->archive, writer->entry) == ARCHIVE_OK;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    locale_t previous = uselocale(plain);
    int status = archive_write_header(writer->archive, writer->entry);
    uselocale(previous);
    freelocale(plain);
    return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}

bool tar_add(struct tar_writer *writer, const struct tar_entry *entry, struct error *err)
{
    struct archive_entry *header = archive_entry_clear(writer->entry);
    archive_entry_copy_pathname(header, entry->path);
    archive_entry_set_filetype(header, entry->type == TAR_DIR       ? AE_IFDIR
                                       : entry->type == TAR_SYMLINK ? AE_IFLNK
                                       : entry->is_pipe             ? AE_IFIFO
                                                                    : AE_IFREG);
    archive_entry_set_perm(header, entry->mode & (writer->is_exact ? 07777 : 0777));
    archive_entry_set_size(header, entry->type == TAR_FILE ? entry->size : 0);
    archive_entry_set_uid(header, entry->owner);
    archive_entry_set_gid(header, entry->group);
    archive_entry_set_mtime(header, writer->is_exact ? entry->mtime : MAX(entry->mtime, 0),
                            entry->mtime_ns);
    if (entry->type == TAR_HARDLINK)
        archive_entry_copy_hardlink(header, entry->target);
    if (entry->type == TAR_SYMLINK)
        archive_entry_copy_symlink(header, entry->target);
    for (size_t i = 0; i < entry->xattr_count; i++)
        archive_entry_xattr_add_entry(header, entry->xattrs[i].name, entry->xattrs[i].value.data,
                                      entry->xattrs[i].value.len);
    for (size_t i = 0; i < entry->region_count; i++)
        archive_entry_sparse_add_entry(header, entry->regions[i].offset, entry->regions[i].length);
    writer->totals.entries++;
    return write_header(writer) || archive_failure(writer->archive, &writer->failure, err);
}

static bool write_content(void *arg, struct bytes data, struct error *err)
{
    struct tar_writer *writer = arg;
    return archive_write_data(writer->archive, data.data, data.len) >= 0 ||
           archive_failure(writer->archive, &writer->failure, err);
}

struct sink tar_content(struct tar_writer *writer)
{
    return (struct sink){write_content, writer};
}

bool tar_writer_finish(struct tar_writer *writer, struct tar_totals *totals, struct error *err)
{
    if (archive_write_close(writer->archive) != ARCHIVE_OK || !flush_batch(writer))
        return archive_failure(writer->archive, &writer->failure, err);
    *totals = writer->totals;
    return true;
}

void tar_writer_cleanup(struct tar_writer **writer)
{
    if (!*writer)
        return;
    /* Block further writes: libarchive would end an unfinished archive, so it looked complete. */
    (*writer)->failure.code = ERROR_SYSTEM;
    archive_write_free((*writer)->archive);
    archive_entry_free((*writer)->entry);
    buf_free(&(*writer)->batch);
    free(STEAL(*writer));
}

static la_ssize_t on_read(struct archive *archive, void *arg, const void **block)
{
    (void)archive;
    struct tar_reader *reader = arg;
    struct bytes data = {0};
    if (reader->header_end && reader->totals.bytes > reader->header_end) {
        error_set(&reader->failure, ERROR_DAMAGED, "an entry's header is over %lld bytes long",
                  MAX_HEADER);
        return -1;
    }
    if (!reader->at_eof && !reader->source.read(reader->source.arg, &data, &reader->failure))
        return -1;
    reader->at_eof = data.len == 0;
    reader->totals.bytes += (int64_t)data.len;
    *block = data.data;
    return (la_ssize_t)data.len;
}

struct tar_reader *tar_reader_adopt(struct archive *archive)
{
    struct tar_reader *reader = mem_alloc(sizeof *reader);
    reader->archive = archive;
    reader->opened = true;
    return reader;
}

struct tar_reader *tar_reader_new(struct source source)
{
    struct tar_reader *reader = tar_reader_adopt(archive_read_new());
    if (!reader->archive || archive_read_support_format_tar(reader->archive))
        abort();
    reader->source = source;
    reader->opened = false;
    return reader;
}

static enum tar_type type_of(struct archive_entry *header)
{
    if (archive_entry_hardlink(header))
        return TAR_HARDLINK;
    switch (archive_entry_filetype(header)) {
    case AE_IFREG:
        return TAR_FILE;
    case AE_IFDIR:
        return TAR_DIR;
    case AE_IFLNK:
        return TAR_SYMLINK;
    default:
        return TAR_SPECIAL;
    }
}

bool tar_next(struct tar_reader *reader, struct tar_entry *entry, struct error *err)
{
    *entry = (struct tar_entry){TAR_END};
    if (!reader->opened && archive_read_open(reader->archive, reader, NULL, on_read, NULL))
        return archive_failure(reader->archive, &reader->failure, err);
    reader->opened = true;

    struct archive_entry *header;
    if (reader->totals.entries && archive_read_data_skip(reader->archive) < ARCHIVE_WARN)
        return archive_failure(reader->archive, &reader->failure, err);
    reader->header_end = reader->totals.bytes + MAX_HEADER;
    int status = archive_read_next_header(reader->archive, &header);
    reader->header_end = 0;
    if (status == ARCHIVE_EOF)
        return true;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
        return archive_failure(reader->archive, &reader->failure, err);

    entry->type = type_of(header);
    entry->path = archive_entry_pathname(header);
    entry->target = entry->type == TAR_HARDLINK ? archive_entry_hardlink(header)
                                                : archive_entry_symlink(header);
    entry->mode = archive_entry_perm(header);
    entry->size = archive_entry_size_is_set(header) ? archive_entry_size(header) : -1;
    entry->mtime = archive_entry_mtime(header);
    entry->mtime_ns = archive_entry_mtime_nsec(header);
    entry->is_pipe = archive_entry_filetype(header) == AE_IFIFO;
    entry->uid = archive_entry_uid(header);
    entry->gid = archive_entry_gid(header);
    reader->size = entry->size;
    reader->totals.entries++;
    if (!entry->path || (entry->type == TAR_SYMLINK && !entry->target))
        return error_set(err, ERROR_DAMAGED, "the name of entry %lld cannot be read",
                         (long long)reader->totals.entries);
    if (archive_entry_size(header) < 0)
        return error_set(err, ERROR_DAMAGED, "entry %lld declares an impossible size",
                         (long long)reader->totals.entries);
    return true;
}

static bool write_hole(struct sink sink, int64_t len, struct error *err)
{
    static const char zeros[4096];
    for (; len > 0; len -= (int64_t)sizeof zeros)
        if (!sink.write(sink.arg, (struct bytes){zeros, MIN((size_t)len, sizeof zeros)}, err))
            return false;
    return true;
}

bool tar_copy(struct tar_reader *reader, struct sink sink, struct error *err)
{
    for (int64_t at = 0;;) {
        const void *block;
        size_t len;
        la_int64_t offset;
        int status = archive_read_data_block(reader->archive, &block, &len, &offset);
        if (status == ARCHIVE_EOF)
            return write_hole(sink, reader->size - at, err);
        if (status != ARCHIVE_OK) /* a wrong checksum is only a warning to libarchive */
            return archive_failure(reader->archive, &reader->failure, err);
        if (offset < at || (reader->size >= 0 && offset > reader->size - (int64_t)len))
            return error_set(err, ERROR_DAMAGED,
                             "an entry's data does not match its declared size");
        if (!write_hole(sink, offset - at, err) ||
            (len && !sink.write(sink.arg, (struct bytes){block, len}, err)))
            return false;
        at = offset + (int64_t)len;
    }
}

bool tar_has_end_mark(struct tar_reader *reader)
{
    return archive_filter_bytes(reader->archive, 0) > archive_read_header_position(reader->archive);
}

bool tar_reader_finish(struct tar_reader *reader, struct tar_totals *totals, struct error *err)
{
    const int64_t max_bytes = reader->totals.bytes + MIB;
    const void *ignored;
    while (!reader->at_eof) {
        if (on_read(reader->archive, reader, &ignored) < 0)
            return archive_failure(reader->archive, &reader->failure, err);
        if (reader->totals.bytes > max_bytes)
            return error_set(err, ERROR_DAMAGED, "there is data after the end of the tar");
    }
    *totals = reader->totals;
    return true;
}

void tar_reader_cleanup(struct tar_reader **reader)
{
    if (*reader)
        archive_read_free((*reader)->archive);
    free(STEAL(*reader));
}

bool tar_totals_match(struct tar_totals sent, struct tar_totals received, struct error *err)
{
    return (sent.entries == received.entries && sent.bytes == received.bytes) ||
           error_set(err, ERROR_DAMAGED,
                     "a tar stream of %lld entries and %lld bytes arrived as %lld and %lld",
                     (long long)sent.entries, (long long)sent.bytes, (long long)received.entries,
                     (long long)received.bytes);
}
