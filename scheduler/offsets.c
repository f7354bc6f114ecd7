#include "scheduler/offsets.h"

#include "lib/util/fault.h"

#define MIN_CAPACITY 16

void offsets_init(struct offsets *offsets)
{
    *offsets = (struct offsets){.next = -1};
}

void offsets_free(struct offsets *offsets)
{
    free((void *)offsets->unfinished);
    offsets_init(offsets);
}

static void put(struct offsets *offsets, size_t index, struct offset_mark *mark)
{
    offsets->unfinished[index] = mark;
    mark->index = index;
}

/* Restores the heap's order, with `mark` going into the hole at `index`. */
static void sift(struct offsets *offsets, size_t index, struct offset_mark *mark)
{
    struct offset_mark **heap = offsets->unfinished;
    while (index && heap[(index - 1) / 2]->offset > mark->offset) {
        put(offsets, index, heap[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (size_t child; (child = 2 * index + 1) < offsets->count; index = child) {
        if (child + 1 < offsets->count && heap[child + 1]->offset < heap[child]->offset)
            child++;
        if (heap[child]->offset >= mark->offset)
            break;
        put(offsets, index, heap[child]);
    }
    put(offsets, index, mark);
}

void offsets_open(struct offsets *offsets, struct offset_mark *mark, int64_t offset)
{
    if (offsets->count == offsets->capacity) {
        offsets->capacity = MAX(2 * offsets->capacity, MIN_CAPACITY);
        offsets->unfinished = (struct offset_mark **)mem_resize(
            (void *)offsets->unfinished, offsets->capacity * sizeof(struct offset_mark *));
    }
    mark->offset = offset;
    sift(offsets, offsets->count++, mark);
}

void offsets_move(struct offsets *offsets, struct offset_mark *mark, int64_t offset)
{
    mark->offset = offset;
    sift(offsets, mark->index, mark);
}

void offsets_close(struct offsets *offsets, struct offset_mark *mark)
{
    struct offset_mark *last = offsets->unfinished[--offsets->count];
    if (last != mark)
        sift(offsets, mark->index, last);
}

void offsets_rewind(struct offsets *offsets, int64_t next)
{
    offsets->next = next;
    for (size_t i = 0; i < offsets->count; i++) /* which keeps their order */
        offsets->unfinished[i]->offset = MIN(offsets->unfinished[i]->offset, next);
}

int64_t offsets_prefix(const struct offsets *offsets)
{
    return offsets->count && !SWITCHED_OFF("prefix") ? offsets->unfinished[0]->offset
                                                     : offsets->next;
}
