#include "cli/client/transfer.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/progress.h"

#define READ_SIZE ((size_t)(256 * KIB))

struct store *blobs_open(const struct invocation *call, struct shelf *shelf, struct error *err)
{
    *shelf = (struct shelf){NULL, option_tenant(call, err), SHELF_BLOBS};
    if (shelf->tenant && config_require(&call->config, "blobs", err))
        shelf->store = store_open(&call->config, err);
    return shelf->store;
}

static void on_sent(void *progress, int64_t bytes)
{
    progress_add(progress, bytes);
}

bool blob_upload_spool(struct shelf shelf, struct spool *spool, struct digest *id,
                       struct error *err)
{
    AUTO_PROGRESS struct progress progress = {"uploading", spool->size};
    progress_add(&progress, 0);
    spool->on_sent = on_sent;
    spool->arg = &progress;
    bool sent = blob_commit(shelf, spool, id, err);
    spool->arg = NULL;
    spool->on_sent = NULL;
    return sent;
}

bool blob_upload(struct shelf shelf, int fd, struct digest *id, struct error *err)
{
    struct stat status;
    AUTO_SPOOL struct spool spool = {0};
    AUTO_PROGRESS struct progress progress = {"storing",
                                              fstat(fd, &status) == 0 ? status.st_size : 0};
    AUTO_FREE char *block = mem_resize(NULL, READ_SIZE);
    if (!blob_begin(shelf, &spool, err))
        return false;
    for (ssize_t len; (len = TEMP_FAILURE_RETRY(read(fd, block, READ_SIZE))) != 0;) {
        if (len < 0)
            return error_system(err, "reading");
        if (!spool_write(&spool, (struct bytes){block, (size_t)len}, err))
            return false;
        progress_add(&progress, len);
    }
    return blob_upload_spool(shelf, &spool, id, err);
}

bool blob_download(struct shelf shelf, const char *id, int fd, struct error *err)
{
    AUTO_BLOB struct blob_reader reader = {0};
    if (!blob_open(&reader, shelf, id, err))
        return false;
    AUTO_PROGRESS struct progress progress = {"fetching", reader.object->size, sink_to_fd(&fd)};
    return blob_copy(&reader, isatty(fd) ? progress.next : progress_sink(&progress), err);
}
