#include "guest/snapshot/output.h"

#include "guest/snapshot/pause.h"
#include "lib/util/clock.h"

#define FLUSH_BYTES ((size_t)(256 * KIB))
#define SPILL_BYTES ((size_t)(8 * MIB))
#define MAX_PENDING_BYTES ((size_t)(48 * MIB)) /* where there is no room to spill */
#define PROGRESS_MS 100

void output_add(struct output *output, const struct root *root, const struct change *change)
{
    unsigned bit = root ? 1U << (root - roots) : 0;
    if (root && !(output->opened_roots & bit))
        change_encode(&output->pending, &(struct change){.kind = CHANGE_DIRECTORY,
                                                         .path = root->name,
                                                         .attributes.mode = root->mode});
    output->opened_roots |= bit;
    change_encode(&output->pending, change);
}

size_t output_tentative_bytes(const struct output *output)
{
    return output->spill.len + output->pending.len - output->kept;
}

static bool send_bytes(struct output *output, struct bytes data, bool is_urgent, struct error *err)
{
    output->has_written = true;
    bool is_sent = output->discards || exchange_write(output->exchange, data, is_urgent, err);
    output->progress_ms = clock_ms() + PROGRESS_MS;
    return is_sent;
}

static bool flush_spill(struct output *output, struct error *err)
{
    AUTO_BUF struct buf block = {0};
    for (size_t at = 0; at < output->spill.len; at += block.len)
        if (!spill_read(&output->spill, at, &block, err) ||
            !send_bytes(output, buf_bytes(&block), true, err))
            return false;
    output->kept -= output->spill.len;
    spill_free(&output->spill);
    return true;
}

/* Nothing that is spilled is tentative once its pause is over. */
static bool flush(struct output *output, bool is_urgent, struct error *err)
{
    if (!flush_spill(output, err))
        return false;
    if (!send_bytes(output, (struct bytes){output->pending.data, output->kept}, is_urgent, err))
        return false;
    buf_consume(&output->pending, output->kept);
    output->kept = 0;
    return true;
}

bool output_keep(struct output *output, struct error *err)
{
    output->total_bytes += (int64_t)output_tentative_bytes(output);
    output->kept = output->spill.len + output->pending.len;
    output->kept_roots = output->opened_roots;
    return output->kept < FLUSH_BYTES || pause_is_active() || flush(output, true, err);
}

void output_drop(struct output *output)
{
    output->spill.len = MIN(output->spill.len, output->kept);
    buf_truncate(&output->pending, output->kept - output->spill.len);
    output->opened_roots = output->kept_roots;
}

static bool set_aside(struct output *output)
{
    if (output->pending.len >= SPILL_BYTES &&
        spill_add(&output->spill, buf_bytes(&output->pending)))
        buf_truncate(&output->pending, 0);
    return output->pending.len <= MAX_PENDING_BYTES && !pause_has_expired();
}

bool output_continue(struct output *output, struct error *err)
{
    if (!exchange_is_open(output->exchange, err))
        return false;
    if (pause_is_active())
        return set_aside(output) ||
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
    output->kept = output->spill.len + output->pending.len;
    return flush(output, false, err);
}

void output_free(struct output *output)
{
    spill_free(&output->spill);
    buf_free(&output->pending);
}
