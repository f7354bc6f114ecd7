#include "worker/snapshot/tree/draft.h"

#include <assert.h>
#include <string.h>

#include "lib/util/path.h"

#define MAX_DRAFT_BYTES ((size_t)(1536 * KIB))

/* A node's weight is about the size of its encoding. */
#define MAX_WEIGHT 4096
#define MIN_WEIGHT (MAX_WEIGHT / 4)

static struct node *load(struct draft *draft, struct item *parent, struct error *err)
{
    if (!parent->loaded)
        parent->loaded = node_load(draft->reader, parent, &draft->arena, err);
    return parent->loaded;
}

static size_t value_weight(const struct value *value)
{
    return value->data ? (size_t)value->size : value->ref.length ? 56 : 0;
}

static size_t item_weight(const struct item *item)
{
    bool has_entries = item->kind == ITEM_BRANCH || item->kind == ITEM_DIRECTORY;
    return 24 + strlen(item->name) + value_weight(&item->xattrs) +
           (has_entries ? 64 : value_weight(&item->body) + (item->has_node ? 48 : 0));
}

static size_t node_weight(const struct node *node)
{
    size_t weight = 0;
    for (size_t i = 0; i < node->count; i++)
        weight += item_weight(node->items[i]);
    return weight;
}

static struct node *new_node(struct draft *draft, uint8_t height)
{
    struct node *node = arena_alloc(&draft->arena, sizeof *node);
    *node = (struct node){.height = height, .is_dirty = true};
    return node;
}

static void add_branch(struct draft *draft, struct node *parent, size_t index, struct node *child)
{
    assert(child->count);
    struct item *branch = arena_alloc(&draft->arena, sizeof *branch);
    *branch = (struct item){ITEM_BRANCH, child->items[0]->name, .loaded = child};
    node_insert(parent, index, branch, &draft->arena);
}

static void move_items(struct draft *draft, struct node *from, size_t first, struct node *to)
{
    for (size_t i = first; i < from->count; i++)
        node_insert(to, to->count, from->items[i], &draft->arena);
    from->count = first;
    from->is_dirty = true;
    to->is_dirty = true;
}

static void split_if_heavy(struct draft *draft, struct node *parent, size_t index)
{
    struct node *left = parent->items[index]->loaded;
    size_t weight = node_weight(left);
    if (weight <= MAX_WEIGHT)
        return;
    size_t count = 0;
    for (size_t kept = 0; kept < weight / 2;)
        kept += item_weight(left->items[count++]);
    struct node *right = new_node(draft, left->height);
    move_items(draft, left, count, right);
    add_branch(draft, parent, index + 1, right);
}

/* After a change below the branch at `index`. */
static bool rebalance(struct draft *draft, struct node *parent, size_t index, struct error *err)
{
    struct item *branch = parent->items[index];
    if (!branch->loaded->count) {
        node_remove(parent, index);
        return true;
    }
    branch->name = branch->loaded->items[0]->name;
    if (parent->count > 1 && node_weight(branch->loaded) < MIN_WEIGHT) {
        index = MIN(index, parent->count - 2);
        struct node *left = load(draft, parent->items[index], err);
        struct node *right = left ? load(draft, parent->items[index + 1], err) : NULL;
        if (!right)
            return false;
        move_items(draft, right, 0, left);
        node_remove(parent, index + 1);
    }
    split_if_heavy(draft, parent, index);
    return true;
}

/* Replaces, adds or with NULL removes an entry in one directory's B-tree. */
static bool set_below(struct draft *draft, struct item *parent, const char *name,
                      struct item *entry, struct error *err)
{
    struct node *node = load(draft, parent, err);
    if (!node)
        return false;
    node->is_dirty = true;
    if (node->height) {
        size_t index = node_search_branch(node, name);
        return set_below(draft, node->items[index], name, entry, err) &&
               rebalance(draft, node, index, err);
    }
    size_t index = node_search(node, name);
    if (index < node->count && strcmp(node->items[index]->name, name) == 0)
        node_remove(node, index);
    if (entry)
        node_insert(node, index, entry, &draft->arena);
    return true;
}

static bool set_in_directory(struct draft *draft, struct item *directory, const char *name,
                             struct item *entry, struct error *err)
{
    if (!set_below(draft, directory, name, entry, err))
        return false;
    struct node *node = directory->loaded;
    if (node_weight(node) > MAX_WEIGHT) {
        directory->loaded = new_node(draft, node->height + 1);
        add_branch(draft, directory->loaded, 0, node);
        split_if_heavy(draft, directory->loaded, 0);
    }
    for (; node->height && node->count == 1; directory->loaded = node) {
        node = load(draft, node->items[0], err);
        if (!node)
            return false;
        node->is_dirty = true;
    }
    if (!node->count)
        node->height = 0;
    return true;
}

enum access { FOR_READING, FOR_WRITING };

static bool find_in_directory(struct draft *draft, struct item *parent, const char *name,
                              enum access access, struct item **found, struct error *err)
{
    for (;;) {
        struct node *node = load(draft, parent, err);
        if (!node)
            return false;
        node->is_dirty |= access == FOR_WRITING;
        if (!node->height) {
            size_t index = node_search(node, name);
            bool is_there = index < node->count && strcmp(node->items[index]->name, name) == 0;
            *found = is_there ? node->items[index] : NULL;
            return true;
        }
        parent = node->items[node_search_branch(node, name)];
    }
}

/* Follows the first `len` bytes of a path. */
static bool resolve(struct draft *draft, const char *path, size_t len, enum access access,
                    struct item **found, struct error *err)
{
    AUTO_FREE char *names = mem_strndup(path, len);
    *found = &draft->top;
    for (char *rest = len ? names : NULL; rest && *found;) {
        const char *name = strsep(&rest, "/");
        if (*found != &draft->top && !item_is_directory(*found))
            *found = NULL;
        else if (!find_in_directory(draft, *found, name, access, found, err))
            return false;
    }
    return true;
}

bool draft_find(struct draft *draft, const char *path, const struct item **found, struct error *err)
{
    struct item *item;
    if (!resolve(draft, path, strlen(path), FOR_READING, &item, err))
        return false;
    *found = item;
    return true;
}

static size_t parent_len(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

static void copy_value(struct draft *draft, struct value *value)
{
    if (value->data)
        value->data = arena_copy(&draft->arena, (struct bytes){value->data, (size_t)value->size});
}

bool draft_put(struct draft *draft, const char *path, const struct item *entry, struct error *err)
{
    size_t len = parent_len(path);
    struct item *parent;
    if (!resolve(draft, path, len, FOR_WRITING, &parent, err))
        return false;
    if (!parent && !memchr(path, '/', len)) {
        parent = arena_alloc(&draft->arena, sizeof *parent);
        *parent = (struct item){ITEM_ROOT, arena_copy(&draft->arena, (struct bytes){path, len})};
        if (!set_below(draft, &draft->top, parent->name, parent, err))
            return false;
    }
    if (!parent || !item_is_directory(parent))
        return error_set(err, ERROR_CONFLICT, "the parent of /%.200s is no directory", path);
    struct item *copy = arena_alloc(&draft->arena, sizeof *copy);
    *copy = *entry;
    copy->name = arena_copy(&draft->arena, bytes_of(path_base(path)));
    copy_value(draft, &copy->xattrs);
    copy_value(draft, &copy->body);
    return set_in_directory(draft, parent, copy->name, copy, err);
}

bool draft_remove(struct draft *draft, const char *path, struct error *err)
{
    struct item *item;
    if (!resolve(draft, path, strlen(path), FOR_READING, &item, err))
        return false;
    if (!item)
        return true;
    struct item *parent;
    if (!resolve(draft, path, parent_len(path), FOR_WRITING, &parent, err))
        return false;
    assert(parent);
    return set_in_directory(draft, parent, path_base(path), NULL, err);
}

/* Its children have been spilled. */
static bool spill_node(struct draft *draft, struct item *parent, struct error *err)
{
    struct node *node = parent->loaded;
    for (size_t i = node->count; parent->kind == ITEM_TOP && i-- > 0;)
        if (!node->items[i]->has_node)
            node_remove(node, i);
    if (!node->count) {
        parent->has_node = false;
        parent->height = 0;
        parent->body = (struct value){0};
        parent->below = (struct totals){0};
        return true;
    }
    AUTO_BUF struct buf data = {0};
    node_encode(node, parent, &data);
    return scratch_put(draft->reader->scratch, buf_bytes(&data), &parent->body.ref, err);
}

static bool is_dirty(const struct item *item)
{
    return item->loaded && item->loaded->is_dirty;
}

struct spill_frame {
    struct item *parent;
    size_t next;
};

bool draft_spill(struct draft *draft, struct error *err)
{
    AUTO_FREE struct spill_frame *frames = mem_grow(NULL, 0, sizeof *frames);
    frames[0] = (struct spill_frame){&draft->top};
    for (size_t depth = is_dirty(&draft->top); depth;) {
        struct spill_frame *frame = &frames[depth - 1];
        const struct node *node = frame->parent->loaded;
        if (frame->next == node->count) {
            if (!spill_node(draft, frame->parent, err))
                return false;
            depth--;
            continue;
        }
        struct item *item = node->items[frame->next++];
        if (is_dirty(item)) {
            frames = mem_grow(frames, depth, sizeof *frames);
            frames[depth++] = (struct spill_frame){item};
        }
    }
    draft_free(draft);
    return true;
}

bool draft_trim(struct draft *draft, struct error *err)
{
    return draft->arena.bytes < MAX_DRAFT_BYTES || draft_spill(draft, err);
}

void draft_free(struct draft *draft)
{
    arena_free(&draft->arena);
    draft->top.loaded = NULL;
}
