#include "worker/snapshot/tree/pair_walk.h"

#include <string.h>

/* One directory of both trees. */
struct pair_frame {
    struct node_stack from;
    struct node_stack to;
    size_t path_len;
};

static bool is_shared(const struct pair_walk *walk, const struct item *from, const struct item *to)
{
    return from && to && item_has_same_node(from, to) && !(walk->finds_links && to->below.linked);
}

/* Opens a directory at its first entry whose name is not less than `start`. */
static bool open_side(struct pair_walk *walk, struct node_stack *stack, const struct item *parent,
                      const char *start, struct error *err)
{
    while (parent && parent->has_node) {
        if (!node_stack_push(stack, walk->reader, parent, err))
            return false;
        struct node_frame *frame = node_stack_top(stack);
        if (!start)
            break;
        if (!frame->node->height) {
            frame->next = node_search(frame->node, start);
            break;
        }
        frame->next = node_search_branch(frame->node, start);
        parent = frame->node->items[frame->next++];
    }
    return true;
}

static bool push_frame(struct pair_walk *walk, const struct item *from, const struct item *to,
                       struct error *err)
{
    if (is_shared(walk, from, to))
        return true;
    walk->frames = mem_grow(walk->frames, walk->depth, sizeof *walk->frames);
    struct pair_frame *frame = &walk->frames[walk->depth++];
    *frame = (struct pair_frame){.path_len = walk->path.len};
    AUTO_FREE char *start = NULL;
    if (walk->is_before_start && strlen(walk->after) > walk->path.len) {
        const char *rest = walk->after + (walk->path.len ? walk->path.len + 1 : 0);
        start = mem_strndup(rest, strcspn(rest, "/"));
    }
    return repo_report_progress(walk->reader->repo, err) &&
           open_side(walk, &frame->from, from, start, err) &&
           open_side(walk, &frame->to, to, start, err);
}

static void pop_frame(struct pair_walk *walk)
{
    struct pair_frame *frame = &walk->frames[--walk->depth];
    node_stack_free(&frame->from);
    node_stack_free(&frame->to);
}

bool pair_walk_start(struct pair_walk *walk, struct item from, struct item to, struct error *err)
{
    walk->is_before_start = walk->after != NULL;
    to.below.linked = 1; /* a top has no totals */
    return push_frame(walk, &from, &to, err);
}

bool pair_walk_enter(struct pair_walk *walk, struct error *err)
{
    const struct item *from = walk->from && item_is_directory(walk->from) ? walk->from : NULL;
    const struct item *to = walk->to && item_is_directory(walk->to) ? walk->to : NULL;
    return (!from && !to) || push_frame(walk, from, to, err);
}

/* 0 for an entry or none. */
static int rank_of(const struct item *item)
{
    return item && item->kind == ITEM_BRANCH ? item->height + 1 : 0;
}

static bool descend(struct pair_walk *walk, struct node_stack *stack, struct error *err)
{
    return node_stack_push(stack, walk->reader, node_stack_take(stack), err);
}

static void set_path(struct pair_walk *walk, size_t parent_len)
{
    buf_truncate(&walk->path, parent_len);
    if (parent_len)
        buf_add_char(&walk->path, '/');
    buf_add_text(&walk->path, (walk->to ? walk->to : walk->from)->name);
    size_t len = walk->path.len;
    walk->is_before_start = walk->is_before_start &&
                            strncmp(walk->after, walk->path.data, len) == 0 &&
                            (!walk->after[len] || walk->after[len] == '/');
}

bool pair_walk_next(struct pair_walk *walk, struct error *err)
{
    walk->from = NULL;
    walk->to = NULL;
    while (walk->depth) {
        struct pair_frame *frame = &walk->frames[walk->depth - 1];
        const struct item *from = node_stack_peek(&frame->from);
        const struct item *to = node_stack_peek(&frame->to);
        int order = from && to ? strcmp(from->name, to->name) : 0;
        from = order > 0 ? NULL : from;
        to = order < 0 ? NULL : to;
        if (!from && !to) {
            pop_frame(walk);
        } else if (!rank_of(from) && !rank_of(to)) {
            walk->from = from ? node_stack_take(&frame->from) : NULL;
            walk->to = to ? node_stack_take(&frame->to) : NULL;
            set_path(walk, frame->path_len);
            return true;
        } else if (rank_of(from) == rank_of(to) && is_shared(walk, from, to)) {
            node_stack_take(&frame->from);
            node_stack_take(&frame->to);
        } else if ((rank_of(from) >= rank_of(to) && !descend(walk, &frame->from, err)) ||
                   (rank_of(to) >= rank_of(from) && !descend(walk, &frame->to, err))) {
            return false;
        }
    }
    return true;
}

void pair_walk_free(struct pair_walk *walk)
{
    while (walk->depth)
        pop_frame(walk);
    free(STEAL(walk->frames));
    buf_free(&walk->path);
}

bool pair_walk_compare(struct pack_reader *reader, struct item a, struct item b, bool *is_equal,
                       struct error *err)
{
    AUTO_PAIR_WALK struct pair_walk walk = {reader};
    if (!pair_walk_start(&walk, a, b, err))
        return false;
    while (pair_walk_next(&walk, err)) {
        *is_equal = !walk.from && !walk.to;
        if (!walk.from || !walk.to || !item_is_equal(walk.from, walk.to))
            return true;
        if (!pair_walk_enter(&walk, err))
            return false;
    }
    return false;
}
