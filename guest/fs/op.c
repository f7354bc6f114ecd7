#include "guest/fs/op.h"

#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "guest/base/storage.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define READ_SIZE ((size_t)(256 * KIB))

static const struct {
    const char *name;
    op_fn *perform;
} ops[] = {
    {"inspect", op_inspect}, {"stage", op_stage},       {"unstage", op_unstage},
    {"adopt", op_adopt},     {"pack", op_pack},         {"inbox", op_inbox},
    {"put", op_put},         {"collect", op_collect},   {"settle", op_settle},
    {"purge", op_purge},     {"halt", op_halt},         {"save", op_save},
    {"restore", op_restore}, {"modified", op_modified}, {"expire", op_expire},
};

static void clear_drafts(struct op *op)
{
    struct error ignored;
    AUTO_FD int own = fs_open_dir(op->workspace, OWN_DIR, FS_EXISTING, &ignored);
    if (own >= 0)
        fs_remove(own, path_base(TMP_DIR), &ignored);
}

static bool dispatch(struct op *op, struct error *err)
{
    const char *name = js_str_or(op->request, "op", "");
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (text_equal(ops[i].name, name))
            return ops[i].perform(op, err);
    return error_set(err, ERROR_SANDBOX_FAILED, "this guest has no operation \"%s\"", name);
}

void op_perform(struct op *op)
{
    struct error err;
    prctl(PR_SET_NAME, "boxfleet-errand");
    op->reply = json_object_new_object();
    op->workspace = workspace_open(&err);
    clear_drafts(op); /* those of an errand that was killed */
    if (op->workspace < 0 || !dispatch(op, &err))
        reply_set_error(op->reply, &err);
    clear_drafts(op);
    storage_check_in_child();

    struct bytes text = js_text(op->reply);
    fs_write_all(op->control, (struct bytes){text.data, text.len + 1});
    fd_close(&op->output);
    fd_close(&op->control);
}

struct input {
    int fd;
    char *block;
};

static bool read_input(void *arg, struct bytes *data, struct error *err)
{
    struct input *input = arg;
    ssize_t len = TEMP_FAILURE_RETRY(read(input->fd, input->block, READ_SIZE));
    *data = (struct bytes){input->block, (size_t)MAX(len, 0)};
    return len >= 0 || error_system(err, "reading the tar stream");
}

bool op_read_tar(struct op *op, unpack_fn *unpack, void *arg, struct error *err)
{
    AUTO_FREE char *block = mem_resize(NULL, READ_SIZE);
    struct input input = {op->input, block};
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new((struct source){read_input, &input});
    struct tar_totals received;
    if (!unpack(arg, reader, err) || !tar_reader_finish(reader, &received, err))
        return false;

    AUTO_BUF struct buf text = {0};
    fs_read_all(op->control, &text, FRAME_CONTROL_MAX);
    AUTO_JS json_object *end = js_parse(buf_bytes(&text));
    struct tar_totals sent = {js_int(end, "entries", -1), js_int(end, "bytes", -1)};
    return tar_totals_match(sent, received, err);
}

struct draft {
    int tree;
    int64_t mtime;
};

static bool unpack_draft(void *arg, struct tar_reader *reader, struct error *err)
{
    const struct draft *draft = arg;
    return tree_unpack(reader, draft->tree, draft->mtime, err);
}

int op_receive(struct op *op, int64_t mtime, struct error *err)
{
    AUTO_FD int tree = fs_open_dir(op->workspace, TMP_TREE, FS_RECLAIM, err);
    return tree >= 0 && op_read_tar(op, unpack_draft, &(struct draft){tree, mtime}, err)
               ? fd_steal(&tree)
               : -1;
}

bool op_discard(struct op *op, int dir, const char *name, struct error *err)
{
    if (!fs_exists(dir, name) && errno == ENOENT)
        return true;
    /* Where there is no room for a draft, or the tree cannot move, it is removed in place. */
    char spare[17];
    AUTO_FD int drafts = fs_open_dir(op->workspace, TMP_DIR, FS_RECLAIM, err);
    return renameat(dir, name, drafts, token_make(spare, sizeof spare)) == 0 ||
           fs_remove(dir, name, err);
}

bool op_end_tar(struct op *op, struct tar_writer *writer, struct error *err)
{
    struct tar_totals totals;
    if (!tar_writer_finish(writer, &totals, err))
        return false;
    js_set_int(op->reply, "entries", totals.entries);
    js_set_int(op->reply, "bytes", totals.bytes);
    return true;
}

bool op_send(struct op *op, int root, struct tar_writer **writer, tree_fn *visit, void *arg,
             struct error *err)
{
    *writer = tar_writer_new(sink_to_fd(&op->output));
    bool sent = (root < 0 || tree_walk(root, visit, arg, err)) && op_end_tar(op, *writer, err);
    tar_writer_cleanup(writer);
    return sent;
}

bool op_store_list(struct op *op, struct bytes notes, struct error *err)
{
    return (ftruncate(op->notes, 0) == 0 && lseek(op->notes, 0, SEEK_SET) == 0 &&
            fs_write_all(op->notes, notes)) ||
           error_system(err, "keeping a list of files");
}

bool op_load_list(struct op *op, struct buf *notes, struct error *err)
{
    return (lseek(op->notes, 0, SEEK_SET) == 0 && fs_read_all(op->notes, notes, GIB)) ||
           error_system(err, "reading a list of files");
}
