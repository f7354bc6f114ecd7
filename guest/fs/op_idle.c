/* What hibernation needs before it saves: detecting recent changes, and killing processes. */
#include "guest/base/fds.h"
#include "guest/base/proctree.h"
#include "guest/fs/op.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

struct search {
    int64_t since_ms;
    bool found;
};

/* A time in the future was set by a program, and says nothing about when the file changed. */
static bool was_modified(const struct stat *status, int64_t since_ms)
{
    struct timespec time = status->st_mtim;
    return time.tv_sec > 0 && time.tv_sec <= clock_wall_ms() / 1000 &&
           time.tv_sec * 1000 + time.tv_nsec / 1000000 > since_ms;
}

static enum tree_step find_modified(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct search *search = arg;
    if (S_ISSOCK(item->status.st_mode) || text_equal(item->path, TMP_DIR) ||
        is_mount_point(item->dir, item->name))
        return TREE_SKIP;
    search->found |=
        !text_equal(item->path, OWN_DIR) && was_modified(&item->status, search->since_ms);
    return search->found ? TREE_STOP : TREE_CONTINUE;
}

json_object *op_modified(struct op *op, struct error *err)
{
    struct search search = {.since_ms =
                                clock_wall_ms() - modified_request_read(op->request).window_ms};
    struct stat root;
    if (fstat(op->workspace, &root) != 0) {
        error_system(err, "examining " WORKSPACE);
        return NULL;
    }
    search.found = was_modified(&root, search.since_ms);
    if (!search.found && !tree_walk(op->workspace, find_modified, &search, err))
        return NULL;
    return modified_reply_write(&(struct modified_reply){.modified = search.found});
}

/* The guest has already killed them once. This confirms that none is left. */
json_object *op_halt(struct op *op, struct error *err)
{
    if (proctree_kill(NULL, NULL))
        return halt_reply_write(&(struct halt_reply){.processes = op->processes});
    error_set(err, ERROR_SANDBOX_FAILED, "its processes do not die");
    return NULL;
}
