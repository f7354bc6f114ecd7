#include <errno.h>
#include <string.h>

#include "cli/client/archive.h"
#include "cli/client/transfer.h"
#include "cli/common/progress.h"
#include "lib/fs/tree.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"

struct packer {
    struct pack_options *packing;
    struct tar_writer *writer;
    struct progress *progress;
};

static enum tree_step skip(struct packer *packer, const char *path, const char *reason)
{
    progress_end(packer->progress);
    log_warning("skipped %s: %s", path, reason);
    packer->packing->skipped++;
    return TREE_SKIP;
}

static enum tree_step pack_item(void *arg, const struct tree_item *found, struct error *err)
{
    struct packer *packer = arg;
    const struct pack_options *packing = packer->packing;
    mode_t mode = found->status.st_mode;
    if (packing->is_excluded && packing->is_excluded(found->name))
        return TREE_SKIP;
    if (!found->fault && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return skip(packer, found->path, "it is a device, pipe or socket");
    if (S_ISREG(mode) && found->status.st_size > packing->most - packer->progress->done) {
        error_set(err, ERROR_TOO_LARGE, "with %s it is larger than %s allows", found->path,
                  packing->limit);
        return TREE_FAIL;
    }

    AUTO_FREE char *path = path_join(packing->wrapper, found->path);
    struct tree_item item = *found;
    item.path = path;
    if (!item.fault && !tree_pack(packer->writer, &item, err))
        return TREE_FAIL;
    if (item.fault == ESTALE) {
        error_set(err, ERROR_SYSTEM, "%s changed while it was being read: try again", found->path);
        return TREE_FAIL;
    }
    return item.fault ? skip(packer, found->path, strerror(item.fault)) : TREE_ON;
}

bool archive_upload_dir(struct shelf shelf, int dir, struct pack_options *packing,
                        struct digest *id, struct error *err)
{
    AUTO_SPOOL struct spool spool = {0};
    AUTO_PROGRESS struct progress progress = {"packing", .next = spool_sink(&spool)};
    if (!blob_begin(shelf, &spool, err))
        return false;
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(progress_sink(&progress));
    struct tar_totals totals;
    return tree_walk(dir, pack_item, &(struct packer){packing, writer, &progress}, err) &&
           tar_writer_finish(writer, &totals, err) && blob_upload_spool(shelf, &spool, id, err);
}
