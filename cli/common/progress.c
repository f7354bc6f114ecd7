#include "cli/common/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "lib/util/clock.h"

#define INITIAL_DELAY_MS 300
#define REDRAW_MS 100
#define CLEAR_LINE "\r\033[K"

void progress_add(struct progress *progress, int64_t bytes)
{
    int64_t now = clock_ms();
    progress->started_ms = progress->started_ms ? progress->started_ms : now;
    progress->done += bytes;
    if (now - progress->started_ms < INITIAL_DELAY_MS || now - progress->drawn_ms < REDRAW_MS ||
        !isatty(STDERR_FILENO))
        return;
    progress->drawn_ms = now;
    double seconds = (double)(now - progress->started_ms) / 1000;
    double mib = (double)progress->done / MIB;
    if (!progress->done)
        fprintf(stderr, CLEAR_LINE "%s: %.0f s", progress->label, seconds);
    else if (progress->total)
        fprintf(stderr, CLEAR_LINE "%s: %.0f of %.0f MiB (%.0f%%), %.0f MiB/s", progress->label,
                mib, (double)progress->total / MIB,
                100.0 * (double)progress->done / (double)progress->total, mib / seconds);
    else
        fprintf(stderr, CLEAR_LINE "%s: %.0f MiB, %.0f MiB/s", progress->label, mib, mib / seconds);
}

static bool write_counting(void *arg, struct bytes data, struct error *err)
{
    struct progress *progress = arg;
    progress_add(progress, (int64_t)data.len);
    return progress->next.write(progress->next.arg, data, err);
}

struct sink progress_sink(struct progress *progress)
{
    return (struct sink){write_counting, progress};
}

void progress_end(struct progress *progress)
{
    if (progress->drawn_ms)
        fputs(CLEAR_LINE, stderr);
    progress->drawn_ms = 0;
}
