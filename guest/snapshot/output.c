#include "guest/snapshot/output.h"

#include "guest/snapshot/pause.h"
#include "lib/util/clock.h"

#define FLUSH_BYTES ((size_t)(256 * KIB))
#define MAX_SET_ASIDE_BYTES ((size_t)(48 * MIB))
#define PROGRESS_MS 100

void output_add(struct output *output, const struct root *root, const struct change *change)
{
    unsigned bit = root ? 1U << (root - roots) : 0;
    if (bit & ~output->opened_roots)
        change_encode(&output->pending, &(struct change){.kind = CHANGE_DIRECTORY,
                                                         .path = root->name,
                                                         .attributes.mode = root->mode});
    output->opened_roots |= bit;
    change_encode(&output->pending, change);
}

size_t output_tentative_bytes(const struct output *output)
{
    return output->pending.len - output->kept;
}

static bool send_bytes(struct output *output, struct bytes data, bool is_urgent, struct error *err)
{
    output->has_written = true;
    bool is_sent = output->discards || call_write(output->call, data, is_urgent, err);
    output->progress_ms = clock_ms() + PROGRESS_MS;
    return is_sent;
}

static bool flush(struct output *output, bool is_urgent, struct error *err)
{
    if (!send_bytes(output, (struct bytes){output->pending.data, output->kept}, is_urgent, err))
        return false;
    buf_consume(&output->pending, output->kept);
    output->kept = 0;
    return true;
}

bool output_keep(struct output *output, struct error *err)
{
    output->total_bytes += (int64_t)output_tentative_bytes(output);
    output->kept = output->pending.len;
    output->kept_roots = output->opened_roots;
    return output->kept < FLUSH_BYTES || pause_is_active() || flush(output, true, err);
}

void output_drop(struct output *output)
{
    buf_truncate(&output->pending, output->kept);
    output->opened_roots = output->kept_roots;
}

bool output_continue(struct output *output, struct error *err)
{
    if (!call_is_open(output->call, err))
        return false;
    if (pause_is_active())
        return (!pause_has_expired() && output->pending.len <= MAX_SET_ASIDE_BYTES) ||
               error_set(err, ERROR_TIMED_OUT, "too much has changed for one pause");
    if (!output->progress_ms)
        output->progress_ms = clock_ms() + PROGRESS_MS;
    if (clock_ms() < output->progress_ms && output->kept < FLUSH_BYTES)
        return true;
    if (output->kept)
        return flush(output, true, err);
    AUTO_BUF struct buf progress = {0};
    change_encode(&progress, &(struct change){CHANGE_PROGRESS});
    return send_bytes(output, buf_bytes(&progress), true, err);
}

bool output_finish(struct output *output, struct error *err)
{
    output_drop(output);
    if (!output->has_written && !output->kept)
        return true;
    change_encode(&output->pending, &(struct change){CHANGE_END});
    output->kept = output->pending.len;
    return flush(output, false, err);
}

void output_free(struct output *output)
{
    buf_free(&output->pending);
}
