/* A progress line on standard error, shown only if that is a terminal. */
#pragma once

#include "lib/fs/tar.h"

struct progress {
    const char *label;
    int64_t total; /* 0 if it is not known */
    struct sink next;

    int64_t done;
    int64_t started_ms;
    int64_t drawn_ms;
};

#define AUTO_PROGRESS CLEANUP(progress_end)

/* A sink that counts bytes and forwards them to progress->next. */
struct sink progress_sink(struct progress *progress);
void progress_add(struct progress *progress, int64_t bytes);
void progress_end(struct progress *progress);
