/* A corrupt pack gives the original files, or DAMAGED. A forged node, whose digest is right, is
 * read or DAMAGED. The input's first byte chooses the object or a node, and each further three an
 * offset in it and the bits to flip there. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/memory_repo.h"
#include "worker/snapshot/tree/node.h"
#include "worker/snapshot/tree/pack_writer.h"

static const struct file_tree empty;

static void corrupt(struct buf *data, struct bytes edits)
{
    for (; edits.len >= 3 && data->len; edits = bytes_after(edits, 3)) {
        const unsigned char *edit = (const unsigned char *)edits.data;
        size_t offset = (size_t)(edit[0] | edit[1] << 8) % data->len;
        if (edit[2])
            data->data[offset] = (char)(data->data[offset] ^ edit[2]);
        else
            buf_truncate(data, offset);
    }
}

static bool was_read(bool has_succeeded, const struct error *err)
{
    assert(has_succeeded || err->code == ERROR_DAMAGED);
    return has_succeeded;
}

static bool encode_change(void *stream, const struct change *change, struct error *err)
{
    (void)err;
    if (change->kind != CHANGE_PROGRESS)
        change_encode(stream, change);
    return true;
}

static bool restore(const struct file_tree *from, const struct file_tree *to, struct buf *stream)
{
    struct error err;
    struct change_sink sink = {encode_change, stream};
    return was_read(file_tree_send(&memory_repo, from, to, sink, &err), &err);
}

static bool keep_odd(void *arg, uint32_t offset)
{
    (void)arg;
    return offset % 2;
}

static void corrupt_object(const struct file_tree *tree, struct bytes edits)
{
    struct error err;
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf after = {0};
    AUTO_BUF struct buf header = {0};
    assert(restore(&empty, tree, &before));
    corrupt(memory_entry(1), edits);
    assert(!restore(&empty, tree, &after) || bytes_equal(buf_bytes(&before), buf_bytes(&after)));
    if (pack_read_header(&memory_repo, tree->root.pack, &header, &err))
        assert(bytes_equal(buf_bytes(&header), bytes_of("{}")));
    struct pack_pruning pruning = {.keeps_piece = keep_odd, .dry_run = true};
    was_read(pack_prune(&memory_repo, tree->root.pack, &pruning, &err), &err);
}

struct forgery {
    struct pack_reader reader;
    struct pack_writer writer;
    int nodes_left; /* before the one to corrupt */
    struct bytes edits;
};

/* Copies the nodes below an item to a new entry. */
static void forge(struct forgery *forgery, struct item *parent)
{
    struct error err;
    AUTO_ARENA struct arena arena = {0};
    struct node *node = node_load(&forgery->reader, parent, &arena, &err);
    for (size_t i = 0; i < node->count; i++)
        if (node->items[i]->has_node)
            forge(forgery, node->items[i]);
    AUTO_BUF struct buf data = {0};
    node_encode(node, parent, &data);
    if (!forgery->nodes_left--)
        corrupt(&data, forgery->edits);
    piece_hash(&forgery->writer.codec, buf_bytes(&data), parent->body.ref.digest);
    assert(
        pack_writer_add(&forgery->writer, PIECE_NODE, buf_bytes(&data), &parent->body.ref, &err));
}

static void forge_node(const struct file_tree *tree, int index, struct bytes edits)
{
    struct pack_id entry = {FUZZ_LOG, 2};
    struct forgery forgery = {{&memory_repo}, {&memory_repo, entry}, index, edits};
    struct item top = item_of_tree(tree);
    forge(&forgery, &top);
    pack_writer_make_entry(&forgery.writer, bytes_of("{}"), memory_entry(2));
    pack_writer_free(&forgery.writer);
    pack_reader_free(&forgery.reader);

    struct error err;
    struct file_tree forged = {top.body.ref, .loose[0].packs = 1000};
    AUTO_BUF struct buf stream = {0};
    assert(restore(&empty, &forged, &stream) || edits.len >= 3);
    restore(tree, &forged, &stream);
    restore(&forged, tree, &stream);
    AUTO_TREE_EDITOR struct tree_editor *editor = tree_editor_new(
        &memory_repo, &forged, (struct pack_id){FUZZ_LOG, 3}, (struct tree_limits){MIB, 100});
    struct change_sink sink = tree_editor_sink(editor);
    bool is_edited = sink.take(sink.arg, &(struct change){CHANGE_REMOVE, "tmp/l"}, &err) &&
                     tree_editor_finish(editor, &forged, &err);
    assert(is_edited || err.code == ERROR_DAMAGED || err.code == ERROR_TOO_LARGE);
}

void fuzz(struct bytes input)
{
    struct file_tree tree = memory_reset();
    int target = input.len ? *input.data & 7 : 0;
    if (target)
        forge_node(&tree, target - 1, bytes_after(input, 1));
    else
        corrupt_object(&tree, bytes_after(input, 1));
}
