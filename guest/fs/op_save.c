/* What hibernation needs: detecting recent changes, killing processes, and packing the workspace.
 */
#include <errno.h>
#include <string.h>

#include "guest/base/proctree.h"
#include "guest/fs/op.h"
#include "guest/fs/workspace_scan.h"
#include "guest/fs/workspace_stamp.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_LEFT_OUT 10

struct saving {
    json_object *left_out;
    struct tar_writer *writer;
    json_object *linked; /* for files with several names: the inode, to the first name */
};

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
    if (!search.found && !workspace_scan(op->workspace, find_modified, &search, err))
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

static enum tree_step save_item(void *arg, const struct tree_item *found, struct error *err)
{
    struct saving *saving = arg;
    struct tree_item item = *found;
    bool is_linked = S_ISREG(item.status.st_mode) && item.status.st_nlink > 1;
    AUTO_FREE char *inode =
        is_linked ? mem_printf("%llx", (unsigned long long)item.status.st_ino) : NULL;
    const char *first = inode ? js_str(saving->linked, inode) : NULL;
    if (S_ISCHR(item.status.st_mode) || S_ISBLK(item.status.st_mode))
        item.fault = ENOTSUP;
    if (!item.fault &&
        !(first ? tar_add(saving->writer, &(struct tar_entry){TAR_HARDLINK, item.path, first}, err)
                : tree_pack(saving->writer, &item, err)))
        return TREE_FAIL;
    /* A host error, which may be transient. Leaving the file out would discard its last saved copy.
     */
    if (item.fault == EIO || item.fault == ENOMEM || item.fault == ENFILE) {
        errno = item.fault;
        error_system(err, "reading %s", item.path);
        return TREE_FAIL;
    }

    /* A file that was being written is kept as it was read. One just deleted is not reported. */
    bool is_in = !item.fault || item.fault == ESTALE;
    if (is_in && inode && !first)
        js_set_str(saving->linked, inode, item.path);
    else if (!is_in && item.fault != ENOENT && js_len(saving->left_out) < MAX_LEFT_OUT)
        js_pushf(saving->left_out, "%.200s%s (%s)", item.path, strlen(item.path) > 200 ? "..." : "",
                 strerror(item.fault));
    return TREE_CONTINUE;
}

json_object *op_save(struct op *op, struct error *err)
{
    char stamp[WORKSPACE_STAMP_SIZE];
    AUTO_JS json_object *processes = proctree_list();
    AUTO_JS json_object *left_out = json_object_new_array();
    struct tar_totals totals = {-1, -1};
    if (!workspace_stamp(op->workspace, op->overlaps_job, stamp, err))
        return NULL;
    if (!text_equal(stamp, save_request_read(op->request).unless)) {
        AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new_exact(sink_to_fd(&op->output));
        AUTO_JS json_object *linked = json_object_new_object();
        struct saving saving = {.left_out = left_out, .writer = writer, .linked = linked};
        if (!workspace_scan(op->workspace, save_item, &saving, err) ||
            !tar_writer_finish(writer, &totals, err))
            return NULL;
    }
    /* A file job has no process of its own, and a command may have started after the listing. */
    if (*op->overlaps_job && !js_len(processes))
        js_push_str(processes, "(job)");
    return save_reply_write(&(struct save_reply){.stamp = stamp,
                                                 .processes = processes,
                                                 .left_out = left_out,
                                                 .entries = totals.entries,
                                                 .bytes = totals.bytes});
}
