#include "scheduler/offsets.h"

#include <stddef.h>

#include "proto/fault.h"

void offsets_init(struct offsets *offsets)
{
    TAILQ_INIT(&offsets->unfinished);
    offsets->next = -1;
}

void offsets_open(struct offsets *offsets, struct offset_mark *mark, int64_t offset)
{
    mark->offset = offset;
    TAILQ_INSERT_TAIL(&offsets->unfinished, mark, link);
    offsets->next = offset + 1;
}

void offsets_close(struct offsets *offsets, struct offset_mark *mark)
{
    TAILQ_REMOVE(&offsets->unfinished, mark, link);
}

int64_t offsets_prefix(const struct offsets *offsets)
{
    const struct offset_mark *first = TAILQ_FIRST(&offsets->unfinished);
    return first && !SWITCHED_OFF("prefix") ? first->offset : offsets->next;
}
