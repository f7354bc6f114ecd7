#include "worker/snapshot/tree/file_tree.h"

#include <string.h>

#include "lib/util/message.h"
#include "lib/util/text.h"
#include "worker/snapshot/tree/pair_walk.h"

/* clang-format off */
#define TREE_JSON(F)                                                                               \
    F(TEXT, root) /* in hex, the encoded reference to the top node */                \
    F(INTEGER, entries) F(INTEGER, bytes) F(INTEGER, disk_bytes) F(INTEGER, stored_bytes)          \
    F(OBJECTS, loose) F(BOOL, has_rootfs)
MESSAGE(tree_json, TREE_JSON)

#define LOOSE_JSON(F) F(INTEGER, packs) F(INTEGER, bytes)
MESSAGE(loose_json, LOOSE_JSON)
/* clang-format on */

json_object *file_tree_write(const struct file_tree *tree)
{
    if (!tree->root.length)
        return json_object_new_object();
    AUTO_BUF struct buf root = {0};
    piece_ref_encode(&root, &tree->root);
    AUTO_FREE char *hex = mem_alloc(2 * root.len + 1);
    text_hex(hex, root.data, root.len);
    AUTO_JS json_object *loose = json_object_new_array();
    for (size_t level = 0; level < COMPACTION_LEVELS; level++) {
        struct loose_json row = {tree->loose[level].packs, tree->loose[level].bytes};
        json_object_array_add(loose, loose_json_write(&row));
    }
    return tree_json_write(&(struct tree_json){.root = hex,
                                               .entries = tree->entries,
                                               .bytes = tree->bytes,
                                               .disk_bytes = tree->disk_bytes,
                                               .stored_bytes = tree->stored_bytes,
                                               .loose = loose,
                                               .has_rootfs = tree->has_rootfs});
}

static bool parse_root(struct piece_ref *ref, const char *hex)
{
    AUTO_BUF struct buf root = {0};
    for (; strspn(hex, "0123456789abcdef") >= 2 && root.len < sizeof *ref * 2; hex += 2)
        buf_add_char(&root, (char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16));
    struct decoder decoder = {buf_bytes(&root)};
    piece_ref_decode(&decoder, ref);
    return !*hex && !decoder.is_malformed && !decoder.rest.len && ref->pack.log;
}

static bool is_total(int64_t number)
{
    return number >= 0 && number <= MAX_TOTAL;
}

bool file_tree_read(struct file_tree *tree, const json_object *object)
{
    struct tree_json json = tree_json_read(object);
    *tree = (struct file_tree){.entries = json.entries,
                               .bytes = json.bytes,
                               .disk_bytes = json.disk_bytes,
                               .stored_bytes = json.stored_bytes,
                               .has_rootfs = json.has_rootfs};
    if (!json.root)
        return json_object_is_type(object, json_type_object) && !js_len(object);
    for (size_t level = 0; level < COMPACTION_LEVELS; level++) {
        struct loose_json row = loose_json_read(js_at(json.loose, level));
        if (!is_total(row.packs) || !is_total(row.bytes))
            return false;
        tree->loose[level].packs = row.packs;
        tree->loose[level].bytes = row.bytes;
    }
    return parse_root(&tree->root, json.root) && is_total(tree->entries) && is_total(tree->bytes) &&
           is_total(tree->disk_bytes) && is_total(tree->stored_bytes);
}

bool file_tree_is_same(const struct file_tree *a, const struct file_tree *b)
{
    return piece_ref_is_same(&a->root, &b->root);
}

static bool visit_pieces(struct pack_reader *reader, struct node_stack *stack,
                         const struct item *item, struct piece_visitor visitor, struct error *err)
{
    const struct piece_ref *ref = &item->body.ref;
    if (item->xattrs.ref.length &&
        visitor.visit(visitor.arg, &item->xattrs.ref, false, err) == PIECE_FAIL)
        return false;
    enum piece_step step =
        ref->length ? visitor.visit(visitor.arg, ref, item->has_node, err) : PIECE_SKIP;
    if (step != PIECE_ENTER || !item->has_node)
        return step != PIECE_FAIL;
    if (node_stack_push(stack, reader, item, err))
        return true;
    if (err->code != ERROR_DAMAGED || !visitor.on_damage ||
        !visitor.on_damage(visitor.arg, ref, err))
        return false;
    if (visitor.leave)
        visitor.leave(visitor.arg, ref);
    return true;
}

bool file_tree_each_piece(const struct repo *repo, const struct file_tree *tree,
                          struct piece_visitor visitor, struct error *err)
{
    AUTO_PACK_READER struct pack_reader reader = {repo};
    AUTO_NODE_STACK struct node_stack stack = {0};
    const struct item top = item_of_tree(tree);
    if (!visit_pieces(&reader, &stack, &top, visitor, err))
        return false;
    while (stack.depth) {
        struct node_frame *frame = node_stack_top(&stack);
        if (frame->next < frame->node->count) {
            if (!visit_pieces(&reader, &stack, frame->node->items[frame->next++], visitor, err))
                return false;
            continue;
        }
        node_stack_pop(&stack);
        if (visitor.leave)
            visitor.leave(visitor.arg,
                          stack.depth ? &node_stack_last(&stack)->body.ref : &tree->root);
    }
    return true;
}
