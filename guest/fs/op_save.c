/* Packing the workspace for a checkpoint. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/fs/op.h"
#include "guest/fs/workspace_scan.h"
#include "guest/fs/workspace_stamp.h"
#include "lib/util/map.h"
#include "lib/util/text.h"

#define MAX_LEFT_OUT 10

struct saving {
    struct op *op;
    struct tar_writer *writer;
    json_object *linked; /* for files with several names: the inode, to the first name */
};

/* The guest has had a first go, and added their names. */
bool op_halt(struct op *op, struct error *err)
{
    js_copy_member(op->reply, op->request, "processes");
    return proctree_kill_all(getppid(), NULL) ||
           error_set(err, ERROR_SANDBOX_FAILED, "its processes do not die");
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
    /* The host's fault, which may pass. Leaving the file out would discard its last saved copy. */
    if (item.fault == EIO || item.fault == ENOMEM || item.fault == ENFILE) {
        errno = item.fault;
        error_system(err, "reading %s", item.path);
        return TREE_FAIL;
    }

    /* A file that was being written is kept as it was read, and one that has just gone is no loss.
     */
    bool is_in = !item.fault || item.fault == ESTALE;
    json_object *left_out = js_array(saving->op->reply, "left_out");
    if (is_in && inode && !first)
        js_set_str(saving->linked, inode, item.path);
    else if (!is_in && item.fault != ENOENT && js_len(left_out) < MAX_LEFT_OUT)
        js_pushf(left_out, "%.200s%s (%s)", item.path, strlen(item.path) > 200 ? "..." : "",
                 strerror(item.fault));
    return TREE_ON;
}

bool op_save(struct op *op, struct error *err)
{
    char stamp[WORKSPACE_STAMP_SIZE];
    proctree_list(getppid(), js_array(op->reply, "processes"));
    if (!workspace_stamp(op->workspace, stamp, err))
        return false;
    js_set_str(op->reply, "stamp", stamp);
    if (text_equal(stamp, js_str(op->request, "unless")))
        return true;

    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new_exact(sink_to_fd(&op->output));
    AUTO_JS json_object *linked = json_object_new_object();
    return workspace_scan(op->workspace, save_item, &(struct saving){op, writer, linked}, err) &&
           op_end_tar(op, writer, err);
}
