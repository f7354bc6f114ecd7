/* Which offset of a partition may be committed. Jobs finish in any order, and a commit speaks for
 * everything before it, so it may reach only to the first one that is unfinished. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

struct offset_mark {
    TAILQ_ENTRY(offset_mark) link;
    int64_t offset;
};

struct offsets {
    TAILQ_HEAD(, offset_mark) unfinished;
    int64_t next; /* after the last one that was read; -1 before the first */
};

void offsets_init(struct offsets *offsets);

/* `offset` is at least offsets->next. The caller owns the mark. */
void offsets_open(struct offsets *offsets, struct offset_mark *mark, int64_t offset);
void offsets_close(struct offsets *offsets, struct offset_mark *mark);

/* The end of the finished prefix, or -1 if nothing has been read. */
int64_t offsets_prefix(const struct offsets *offsets);
