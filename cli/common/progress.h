/* A line on a terminal that shows how far a long transfer is. Elsewhere it shows nothing. */
#pragma once

#include "lib/fs/tar.h"

struct progress {
    const char *doing;
    int64_t total; /* 0 if it is not known */
    struct sink next;

    int64_t done;
    int64_t started_ms;
    int64_t drawn_ms;
};

#define AUTO_PROGRESS CLEANUP(progress_end)

/* Counts what it passes on to progress->next. */
struct sink progress_sink(struct progress *progress);
void progress_add(struct progress *progress, int64_t bytes);
void progress_end(struct progress *progress);
