/* Which offset of a partition may be committed. Jobs finish in any order, and a commit covers
 * everything before it, so it must not pass the first unfinished job. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* An offset that the commit must not pass. The caller owns it. */
struct offset_mark {
    int64_t offset;
    size_t index; /* in the heap */
};

struct offsets {
    struct offset_mark **unfinished; /* a binary min-heap */
    size_t count;
    size_t capacity;
    int64_t next; /* the offset to read next; -1 until it is known */
};

void offsets_init(struct offsets *offsets);
void offsets_free(struct offsets *offsets);

/* Marks may be opened in any order, and several may have the same offset. */
void offsets_open(struct offsets *offsets, struct offset_mark *mark, int64_t offset);
void offsets_move(struct offsets *offsets, struct offset_mark *mark, int64_t offset);
void offsets_close(struct offsets *offsets, struct offset_mark *mark);

/* Makes `next` the offset to read next, and lowers every later mark to it. */
void offsets_rewind(struct offsets *offsets, int64_t next);

/* The end of the finished prefix, or -1 if nothing has been read. */
int64_t offsets_prefix(const struct offsets *offsets);
