#include "cli/client/transfer.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/progress.h"
#include "lib/fs/tree.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"

#define READ_SIZE ((size_t)(256 * KIB))

struct store *blobs_open(const struct invocation *call, struct blob_dir *blob_dir,
                         struct error *err)
{
    *blob_dir = (struct blob_dir){NULL, option_tenant(call, err), BLOB_DIR_BLOBS};
    if (blob_dir->tenant)
        blob_dir->store = store_open(&call->config, err);
    return blob_dir->store;
}

static void on_sent(void *progress, int64_t bytes)
{
    progress_add(progress, bytes);
}

static bool upload_spool(struct blob_dir blob_dir, struct spool *spool, struct digest *id,
                         struct error *err)
{
    AUTO_PROGRESS struct progress progress = {"uploading", spool->size};
    progress_add(&progress, 0);
    spool->on_sent = on_sent;
    spool->arg = &progress;
    bool sent = blob_commit(blob_dir, spool, id, err);
    spool->arg = NULL;
    spool->on_sent = NULL;
    return sent;
}

bool blob_upload(struct blob_dir blob_dir, int fd, struct digest *id, struct error *err)
{
    return blob_upload_rest(blob_dir, bytes_of(""), fd, id, err);
}

bool blob_upload_rest(struct blob_dir blob_dir, struct bytes head, int fd, struct digest *id,
                      struct error *err)
{
    struct stat status;
    AUTO_SPOOL struct spool spool = {0};
    AUTO_PROGRESS struct progress progress = {"storing",
                                              fstat(fd, &status) == 0 ? status.st_size : 0};
    AUTO_FREE char *block = mem_resize(NULL, READ_SIZE);
    if (!blob_begin(blob_dir, &spool, err) || !spool_write(&spool, head, err))
        return false;
    for (ssize_t len; (len = TEMP_FAILURE_RETRY(read(fd, block, READ_SIZE))) != 0;) {
        if (len < 0)
            return error_system(err, "reading");
        if (!spool_write(&spool, (struct bytes){block, (size_t)len}, err))
            return false;
        progress_add(&progress, len);
    }
    return upload_spool(blob_dir, &spool, id, err);
}

bool blob_download(struct blob_dir blob_dir, const char *id, int fd, struct error *err)
{
    AUTO_BLOB struct blob_reader reader = {0};
    if (!blob_open(&reader, blob_dir, id, err))
        return false;
    AUTO_PROGRESS struct progress progress = {"fetching", reader.object->size, sink_to_fd(&fd)};
    return blob_copy(&reader, isatty(fd) ? progress.next : progress_sink(&progress), err);
}

struct packer {
    struct pack_options *options;
    struct tar_writer *writer;
    struct progress *progress;
};

static enum tree_step skip(struct packer *packer, const char *path, const char *reason)
{
    progress_end(packer->progress);
    log_warning("skipped %s: %s", path, reason);
    packer->options->skipped++;
    return TREE_SKIP;
}

static enum tree_step pack_item(void *arg, const struct tree_item *found, struct error *err)
{
    struct packer *packer = arg;
    const struct pack_options *options = packer->options;
    mode_t mode = found->status.st_mode;
    if (options->is_excluded && options->is_excluded(found->name))
        return TREE_SKIP;
    if (!found->fault && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return skip(packer, found->path, "it is a device, pipe or socket");
    if (S_ISREG(mode) && found->status.st_size > options->max_bytes - packer->progress->done) {
        error_set(err, ERROR_TOO_LARGE, "with %s it is larger than %s allows", found->path,
                  options->max_setting);
        return TREE_FAIL;
    }

    AUTO_FREE char *path = path_join(options->prefix, found->path);
    struct tree_item item = *found;
    item.path = path;
    if (!item.fault && !tree_pack(packer->writer, &item, err))
        return TREE_FAIL;
    if (item.fault == ESTALE) {
        error_set(err, ERROR_SYSTEM, "%s changed while it was being read: try again", found->path);
        return TREE_FAIL;
    }
    return item.fault ? skip(packer, found->path, strerror(item.fault)) : TREE_CONTINUE;
}

bool directory_upload(struct blob_dir blob_dir, int dir, struct pack_options *options,
                      struct digest *id, struct error *err)
{
    AUTO_SPOOL struct spool spool = {0};
    AUTO_PROGRESS struct progress progress = {"packing", .next = spool_sink(&spool)};
    if (!blob_begin(blob_dir, &spool, err))
        return false;
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(progress_sink(&progress));
    struct tar_totals totals;
    return tree_walk(dir, pack_item, &(struct packer){options, writer, &progress}, err) &&
           tar_writer_finish(writer, &totals, err) && upload_spool(blob_dir, &spool, id, err);
}
