/* libarchive stops at a tar's last entry, before the compression's checksum, and never verifies
 * gzip's at all. So a tar is decompressed separately, and to the very end. */
#include "worker/skills/archive.h"

#include <archive.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define BLOCK_SIZE (256 * KIB)
#define DIRECTORY_BYTES_EACH 400

struct inflater {
    gzFile gzip;
    int status; /* the first error, since newer zlib versions clear it */
    char *block;
    struct archive *other; /* for zstd, and for no compression */
};

static void inflater_close(struct inflater *inflater)
{
    if (inflater->gzip)
        gzclose(inflater->gzip);
    archive_read_free(inflater->other);
    free(inflater->block);
}

static bool inflate_block(void *arg, struct bytes *data, struct error *err)
{
    struct inflater *inflater = arg;
    la_ssize_t len = inflater->gzip
                         ? gzread(inflater->gzip, inflater->block, BLOCK_SIZE)
                         : archive_read_data(inflater->other, inflater->block, BLOCK_SIZE);
    if (inflater->gzip && inflater->status == Z_OK)
        gzerror(inflater->gzip, &inflater->status);
    *data = (struct bytes){inflater->block, (size_t)MAX(len, 0)};
    /* Data before a truncation is returned first, and the error on the next call. */
    return len > 0 || (len == 0 && inflater->status == Z_OK) ||
           error_set(err, ERROR_DAMAGED, "its compressed data is damaged or truncated");
}

static bool not_an_archive(struct error *err)
{
    return error_set(err, ERROR_INVALID_SKILL,
                     "the source is not a zip, tar, tar.gz or tar.zst archive, or is truncated");
}

static bool inflater_open(struct inflater *inflater, int fd, bool gzipped)
{
    inflater->block = mem_resize(NULL, BLOCK_SIZE);
    if (gzipped)
        return (inflater->gzip = gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r"));
    struct archive_entry *whole;
    inflater->other = archive_read_new();
    archive_read_support_format_raw(inflater->other);
    archive_read_support_filter_zstd(inflater->other);
    return archive_read_open_fd(inflater->other, fd, BLOCK_SIZE) == ARCHIVE_OK &&
           archive_read_next_header(inflater->other, &whole) == ARCHIVE_OK;
}

static bool list_tar(struct skill_tree *tree, int fd, bool gzipped, struct error *err)
{
    CLEANUP(inflater_close) struct inflater inflater = {0};
    if (!inflater_open(&inflater, fd, gzipped))
        return not_an_archive(err);
    AUTO_TAR_READER struct tar_reader *reader =
        tar_reader_new((struct source){inflate_block, &inflater});
    struct tar_totals totals;
    if (!skill_tree_add_archive(tree, reader, err))
        return !tree->seen && err->code == ERROR_DAMAGED ? not_an_archive(err) : false;
    if (!tar_has_end_mark(reader))
        return error_set(err, ERROR_DAMAGED, "it is truncated after entry %lld",
                         (long long)tree->seen);
    return tar_reader_finish(reader, &totals, err);
}

struct zip_file {
    int fd;
    char *block;
    const struct skill_tree *tree;
    int64_t allowance; /* until the first entry: libarchive keeps the whole directory in memory */
};

static la_ssize_t read_zip(struct archive *archive, void *arg, const void **block)
{
    (void)archive;
    struct zip_file *zip = arg;
    ssize_t len = read(zip->fd, zip->block, BLOCK_SIZE);
    zip->allowance -= zip->tree->seen ? 0 : len;
    *block = zip->block;
    return zip->allowance < 0 ? -1 : len;
}

static la_int64_t seek_zip(struct archive *archive, void *arg, la_int64_t offset, int whence)
{
    (void)archive;
    off_t at = lseek(((struct zip_file *)arg)->fd, offset, whence);
    return at < 0 ? ARCHIVE_FATAL : at;
}

/* A zip keeps modes and links in a directory at its end, which is why an archive must be a file. */
static bool list_zip(struct skill_tree *tree, int fd, struct error *err)
{
    AUTO_FREE char *block = mem_resize(NULL, BLOCK_SIZE);
    int64_t max_files = tree->config->skill_max_files;
    struct zip_file zip = {fd, block, tree, DIRECTORY_BYTES_EACH * max_files + 2 * MIB};
    struct archive *archive = archive_read_new();
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_adopt(archive);
    archive_read_support_format_zip_seekable(archive);
    archive_read_set_seek_callback(archive, seek_zip);
    if (archive_read_open(archive, &zip, NULL, read_zip, NULL) != ARCHIVE_OK)
        return not_an_archive(err);
    if (skill_tree_add_archive(tree, reader, err))
        return true;
    if (zip.allowance < 0)
        error_set(err, ERROR_TOO_LARGE, "the zip lists far more than %lld files (skill_max_files)",
                  (long long)max_files);
    return false;
}

bool skill_tree_add_archive_file(struct skill_tree *tree, int fd, struct error *err)
{
    char magic[4] = "";
    if (pread(fd, magic, sizeof magic, 0) < 0 || lseek(fd, 0, SEEK_SET) != 0)
        return error_system(err, "reading the archive");
    bool zip = memcmp(magic, "PK\3\4", 4) == 0 || memcmp(magic, "PK\5\6", 4) == 0;
    if (zip ? list_zip(tree, fd, err) : list_tar(tree, fd, memcmp(magic, "\x1F\x8B", 2) == 0, err))
        return true;
    if (err->code == ERROR_DAMAGED)
        error_set(err, ERROR_INVALID_SKILL, "the archive cannot be read: %s", err->message);
    return false;
}
