/* The named readers of a process. Each holds the output from its cursor on, until its hold ends. */
#pragma once

#include "lib/util/text.h"

#define MAX_READERS 16

struct reader {
    char name[WORD_MAX + 1];
    int64_t cursor[2];
    int64_t until_ms; /* on clock_ms */
    uint64_t reads; /* how many have had this entry, so that a read can tell if it is the latest */
};

struct readers {
    struct reader all[MAX_READERS];
};

/* The entry with that name. Else one whose hold has ended, which gets the name. Else NULL. */
struct reader *readers_take(struct readers *readers, const char *name);

/* The lowest position of a stream that is held, or KEEP_NOTHING. */
int64_t readers_position(const struct readers *readers, size_t stream);

/* When the next hold ends, or INT64_MAX if there is none. */
int64_t readers_next_expiry(const struct readers *readers);
