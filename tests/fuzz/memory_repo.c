#include "tests/fuzz/memory_repo.h"

#include "tests/fuzz/fuzz.h"

static struct buf entries[3];

struct buf *memory_entry(uint32_t seq)
{
    return &entries[seq];
}

static bool read_range(struct store *store, const char *key, struct store_range *range,
                       struct buf *out, struct error *err)
{
    (void)store;
    struct pack_id id;
    if (!pack_id_of_key(key, &id) || id.part || id.seq >= COUNT_OF(entries) || !entries[id.seq].len)
        return error_set(err, ERROR_NOT_FOUND, "no %s", key);
    struct bytes all = buf_bytes(&entries[id.seq]);
    size_t tail_offset = all.len - MIN(all.len, range->len);
    struct bytes rest =
        bytes_after(all, range->offset == STORE_TAIL ? tail_offset : (size_t)range->offset);
    buf_add(out, rest.data, MIN(rest.len, range->len));
    range->object_size = (int64_t)all.len;
    return true;
}

static const struct store_kind kind = {.read_range = read_range};
static struct store store = {&kind, (char[]){"/dev/shm/boxfleet-fuzz"}};
const struct repo memory_repo = {&store, "fuzz"};

bool memory_commit(struct tree_editor *editor, uint32_t seq, struct file_tree *tree,
                   struct error *err)
{
    if (!tree_editor_finish(editor, tree, err))
        return false;
    buf_truncate(&entries[seq], 0);
    tree_editor_make_entry(editor, bytes_of("{}"), &entries[seq]);
    return true;
}

static void apply(struct tree_editor *editor, struct change change)
{
    struct error err;
    struct change_sink sink = tree_editor_sink(editor);
    assert(sink.take(sink.arg, &change, &err));
}

static struct file_tree make_tree(void)
{
    struct file_tree tree = {0};
    AUTO_TREE_EDITOR struct tree_editor *editor = tree_editor_new(
        &memory_repo, &tree, (struct pack_id){FUZZ_LOG, 1}, (struct tree_limits){MIB, 100});
    AUTO_FREE char *long_text = mem_printf("%0300d", 0);
    AUTO_BUF struct buf xattrs = {0};
    xattrs_add(&xattrs, "user.a", bytes_of(long_text));
    apply(editor, (struct change){CHANGE_DIRECTORY, "workspace/d",
                                  .attributes.xattrs = buf_bytes(&xattrs)});
    apply(editor, (struct change){CHANGE_FILE, "workspace/d/f", ""});
    apply(editor, (struct change){CHANGE_DATA, .data = bytes_of("first")});
    apply(editor, (struct change){CHANGE_HOLE, .length = 4096});
    apply(editor, (struct change){CHANGE_DATA, .data = bytes_of(long_text)});
    apply(editor, (struct change){CHANGE_FILE_END});
    apply(editor, (struct change){CHANGE_SYMLINK, "workspace/d/l", long_text, {.link_id = 1}});
    apply(editor, (struct change){CHANGE_HARDLINK, "tmp/l", "workspace/d/l"});
    for (int i = 0; i < 16; i++) { /* too many for one node */
        AUTO_FREE char *path = mem_printf("tmp/%0250d", i);
        apply(editor, (struct change){CHANGE_FIFO, path});
    }
    struct error err;
    assert(memory_commit(editor, 1, &tree, &err));
    return tree;
}

struct file_tree memory_reset(void)
{
    static struct file_tree tree;
    static struct buf original;
    if (!original.len) {
        tree = make_tree();
        buf_add(&original, entries[1].data, entries[1].len);
    }
    buf_truncate(&entries[1], 0);
    buf_truncate(&entries[2], 0);
    buf_add(&entries[1], original.data, original.len);
    return tree;
}
