/* A change stream is refused, or gives a tree within the limits whose restore is a valid stream
 * that changes nothing in it. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/memory_repo.h"
#include "tests/unit/tars.h"

static const struct tree_limits limits = {4 * KIB, 100};

static void check_restore(const struct file_tree *tree)
{
    struct error err;
    AUTO_BUF struct buf stream = {0};
    AUTO_CHANGE_WRITER struct change_writer writer = {sink_to_buf(&stream)};
    assert(change_write(&writer, &(struct change){CHANGE_REMOVE, "workspace"}, &err));
    assert(change_write(&writer, &(struct change){CHANGE_REMOVE, "tmp"}, &err));
    assert(file_tree_send(&memory_repo, &(struct file_tree){0}, tree, change_writer_sink(&writer),
                          &err));
    assert(change_write(&writer, &(struct change){CHANGE_END}, &err));

    AUTO_TREE_EDITOR struct tree_editor *editor = tree_editor_new(
        &memory_repo, tree, (struct pack_id){FUZZ_LOG, 3}, (struct tree_limits){GIB, 100});
    struct bytes rest = buf_bytes(&stream);
    struct file_tree again;
    assert(changes_read((struct source){read_once, &rest}, tree_editor_sink(editor), &err));
    assert(tree_editor_finish(editor, &again, &err));
    assert(file_tree_is_same(tree, &again));
}

void fuzz(struct bytes input)
{
    struct error err;
    struct file_tree base = memory_reset();
    struct file_tree tree;
    base.loose[0].packs = input.len % 2 ? 1000 : 1; /* which makes it compact */
    AUTO_TREE_EDITOR struct tree_editor *editor =
        tree_editor_new(&memory_repo, &base, (struct pack_id){FUZZ_LOG, 2}, limits);
    if (!changes_read((struct source){read_once, &input}, tree_editor_sink(editor), &err) ||
        !memory_commit(editor, 2, &tree, &err)) {
        assert(err.code == ERROR_CONFLICT || err.code == ERROR_TOO_LARGE ||
               (err.code == ERROR_DAMAGED && strstr(err.message, "stream")));
        return;
    }
    assert(tree.bytes <= limits.max_bytes && tree.entries <= limits.max_entries);
    check_restore(&tree);
}
