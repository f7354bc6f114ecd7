/* The tail of a named process's output stream. A backlog keeps 64 KiB, and once it needs more 1
 * MiB, if fewer than 32 others do. That bounds the memory of all processes.
 *
 * `keep_from` is the position from which a reader still needs the output, or KEEP_NOTHING. */
#pragma once

#include "lib/util/buf.h"

#define KEEP_NOTHING INT64_MAX

struct backlog {
    int fd;
    struct buf kept;
    int64_t total;
    int64_t acknowledged; /* by the cursor of a read */
    bool is_large;
};

int64_t backlog_start(const struct backlog *backlog); /* the position of `kept` */

/* Whether it has no room for more, so that the program must wait. */
bool backlog_is_full(const struct backlog *backlog, int64_t keep_from);

/* Returns whether it read anything. It keeps what is needed even if it is full. */
bool backlog_read(struct backlog *backlog, int64_t keep_from);
void backlog_free(struct backlog *backlog);

bool backlogs_can_grow(void); /* whether another can become large */
