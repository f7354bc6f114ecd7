#include "guest/fs/op.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/net/frame.h"
#include "lib/util/token.h"

#define READ_SIZE ((size_t)(256 * KIB))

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
    struct end_totals sent = end_totals_read(end);
    return tar_totals_match((struct tar_totals){sent.entries, sent.bytes}, received, err);
}

struct tmp_tree {
    int tree;
    int64_t mtime;
};

static bool unpack_tmp_tree(void *arg, struct tar_reader *reader, struct error *err)
{
    const struct tmp_tree *tmp = arg;
    return tree_unpack(reader, tmp->tree, tmp->mtime, err);
}

int op_receive(struct op *op, int64_t mtime, struct error *err)
{
    AUTO_FD int tree = fs_open_dir(op->workspace, TMP_TREE, FS_RECLAIM, err);
    return tree >= 0 && op_read_tar(op, unpack_tmp_tree, &(struct tmp_tree){tree, mtime}, err)
               ? fd_steal(&tree)
               : -1;
}

bool op_discard(struct op *op, int dir, const char *name, struct error *err)
{
    if (!fs_exists(dir, name) && errno == ENOENT)
        return true;
    /* Where there is no room for TMP_DIR, or the tree cannot move, it is removed in place. */
    char unique[17];
    AUTO_FD int tmp = fs_open_dir(op->workspace, TMP_DIR, FS_RECLAIM, err);
    return renameat(dir, name, tmp, token_make(unique, sizeof unique)) == 0 ||
           fs_remove(dir, name, err);
}

bool op_store_list(struct op *op, struct bytes manifest, struct error *err)
{
    return (ftruncate(op->list, 0) == 0 && lseek(op->list, 0, SEEK_SET) == 0 &&
            fs_write_all(op->list, manifest)) ||
           error_system(err, "keeping a list of files");
}

bool op_load_list(struct op *op, struct buf *manifest, struct error *err)
{
    return (lseek(op->list, 0, SEEK_SET) == 0 && fs_read_all(op->list, manifest, GIB)) ||
           error_system(err, "reading a list of files");
}
