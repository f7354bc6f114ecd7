#include "worker/sandbox/transfer.h"

#include "lib/util/clock.h"
#include "lib/util/text.h"

/* Waiting for the guest uses up the timeout, and transferred bytes restore it at this rate. So a
 * guest that trickles times out like one that stalls, and a transfer may be of any size. */
#define MIN_BYTES_PER_MS 16

bool guest_reply_is_ok(const json_object *reply, struct error *err)
{
    struct error_reply failure = error_reply_read(reply);
    if (!failure.error)
        return true;
    /* A guest may reject the job, but not choose a code that changes what the worker does. */
    enum error_code code = error_from_name(failure.error);
    bool allowed = code == ERROR_DISK_FULL || text_equal(error_status(code), "rejected");
    return error_set(err, allowed ? code : ERROR_SANDBOX_FAILED, "%s%.1500s%s",
                     code == ERROR_DISK_FULL ? "the sandbox's workspace is full: " : "",
                     failure.message ? failure.message : "the guest failed",
                     code == ERROR_DISK_FULL ? ". Remove files from it" : "");
}

static void count_progress(struct transfer *transfer, size_t bytes)
{
    transfer->stalled_us -= MIN(transfer->stalled_us, (int64_t)bytes * 1000 / MIN_BYTES_PER_MS);
}

/* Wakes the thread if what it waits for has happened, or never will. */
static void advance(struct transfer *transfer)
{
    if (!transfer->waiter)
        return;
    int64_t now_us = clock_us();
    transfer->stalled_us += now_us - transfer->counted_us;
    transfer->counted_us = now_us;
    if (!transfer->failure.code && !transfer->try_step(transfer)) {
        watch_after(transfer->timer, MAX(transfer->timeout_ms - transfer->stalled_us / 1000, 0));
        return;
    }
    watch_stop(transfer->timer);
    transfer->step_error.code = ERROR_NONE;
    if (transfer->failure.code)
        transfer->step_error = transfer->failure;
    waiter_wake(STEAL(transfer->waiter));
}

static void fail(struct transfer *transfer, enum error_code code, const char *message)
{
    if (!transfer->failure.code)
        error_set(&transfer->failure, code, "%s", message);
    call_abandon(&transfer->call);
    advance(transfer);
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    (void)type;
    struct transfer *transfer = arg;
    buf_add(&transfer->received, data.data, data.len);
    if (data.len)
        advance(transfer);
}

static void on_credit(void *arg)
{
    advance(arg);
}

static void fail_disconnected(struct transfer *transfer)
{
    error_set(&transfer->failure, ERROR_CHANNEL_LOST, "the connection to the sandbox dropped: %s",
              channel_status(transfer->sandbox->channel).error);
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    struct transfer *transfer = arg;
    transfer->has_ended = true;
    transfer->reply = reply;
    buf_add(&transfer->raw, raw.data, raw.len);
    if (reply)
        guest_reply_is_ok(reply, &transfer->failure);
    else
        fail_disconnected(transfer);
    advance(transfer);
}

static void on_stall(void *arg)
{
    fail(arg, ERROR_SANDBOX_FAILED,
         "the sandbox stalled, or moved files too slowly, for longer than stall_sec");
}

static void interrupt(void *transfer)
{
    fail(transfer, ERROR_CANCELLED, "the job was cancelled");
}

static void begin_step(void *arg, struct waiter *waiter)
{
    struct transfer *transfer = arg;
    if (!transfer->timer)
        transfer->timer = watch_timer(transfer->context->services->loop, on_stall, transfer);
    transfer->waiter = waiter;
    transfer->counted_us = clock_us();
    advance(transfer);
}

static bool step(struct transfer *transfer, bool (*try_step)(struct transfer *), struct error *err)
{
    transfer->try_step = try_step;
    transfer->context->awaits_guest = true;
    loop_await(transfer->context->services->loop, begin_step, transfer);
    transfer->context->progress_ms = clock_ms();
    transfer->context->awaits_guest = false;
    if (transfer->step_error.code)
        *err = transfer->step_error;
    return !transfer->step_error.code;
}

static bool try_open(struct transfer *transfer)
{
    static const struct call_events events = {
        .on_data = on_data, .on_credit = on_credit, .on_end = on_end};
    transfer->call = (struct call){&events, transfer};
    transfer->context->interrupt = interrupt;
    transfer->context->interrupt_arg = transfer;
    if (context_may_continue(transfer->context, &transfer->failure) &&
        !call_open(&transfer->call, transfer->sandbox->channel, transfer->message,
                   transfer->unsent))
        fail_disconnected(transfer);
    return true;
}

bool transfer_open(struct transfer *transfer, json_object *request, struct error *err)
{
    if (!transfer->timeout_ms)
        transfer->timeout_ms = (int64_t)(transfer->context->services->config->stall_sec * 1000);
    transfer->message = request;
    bool is_open = step(transfer, try_open, err);
    js_cleanup(&transfer->message);
    return is_open;
}

static bool try_write(struct transfer *transfer)
{
    if (transfer->has_ended) {
        error_set(&transfer->failure, ERROR_SANDBOX_FAILED, "the guest answered too soon");
        return true;
    }
    size_t sent = call_send(&transfer->call, transfer->unsent);
    count_progress(transfer, sent);
    transfer->unsent = bytes_after(transfer->unsent, sent);
    return transfer->unsent.len == 0;
}

static bool write_bytes(void *arg, struct bytes data, struct error *err)
{
    struct transfer *transfer = arg;
    transfer->unsent = data;
    return step(transfer, try_write, err);
}

struct sink transfer_sink(struct transfer *transfer)
{
    return (struct sink){write_bytes, transfer};
}

static bool try_read(struct transfer *transfer)
{
    if (!transfer->received.len && !transfer->has_ended)
        return false;
    struct buf used = transfer->chunk;
    transfer->chunk = transfer->received;
    transfer->received = used;
    buf_truncate(&transfer->received, 0);
    count_progress(transfer, transfer->chunk.len);
    call_grant(&transfer->call, transfer->chunk.len);
    return true;
}

static bool read_bytes(void *arg, struct bytes *data, struct error *err)
{
    struct transfer *transfer = arg;
    if (!step(transfer, try_read, err))
        return false;
    *data = buf_bytes(&transfer->chunk);
    return true;
}

struct source transfer_source(struct transfer *transfer)
{
    return (struct source){read_bytes, transfer};
}

static bool try_finish(struct transfer *transfer)
{
    if (transfer->message)
        call_send_end(&transfer->call, STEAL(transfer->message));
    return transfer->has_ended;
}

json_object *transfer_finish(struct transfer *transfer, const struct tar_totals *sent,
                             struct error *err)
{
    AUTO_JS json_object *totals =
        sent ? end_totals_write(&(struct end_totals){sent->entries, sent->bytes}) : NULL;
    transfer->message = totals;
    if (!step(transfer, try_finish, err))
        return NULL;
    const struct sandbox *sandbox = transfer->sandbox;
    const struct backend *backend = sandbox->instance->backend;
    return !backend->check_storage || backend->check_storage(sandbox->instance, sandbox->name, err)
               ? transfer->reply
               : NULL;
}

json_object *transfer_finish_reading(struct transfer *transfer, struct tar_reader *reader,
                                     struct error *err)
{
    struct tar_totals received;
    json_object *reply =
        tar_reader_finish(reader, &received, err) ? transfer_finish(transfer, NULL, err) : NULL;
    struct end_totals claimed = end_totals_read(reply);
    struct tar_totals sent = {claimed.entries, claimed.bytes};
    return reply && tar_totals_match(sent, received, err) ? reply : NULL;
}

static void detach(void *arg, struct waiter *waiter)
{
    struct transfer *transfer = arg;
    call_abandon(&transfer->call);
    watch_free(transfer->timer);
    transfer->context->interrupt = NULL;
    waiter_wake(waiter);
}

void transfer_close(struct transfer *transfer)
{
    if (!transfer->timer)
        return;
    loop_await(transfer->context->services->loop, detach, transfer);
    json_object_put(transfer->reply);
    buf_free(&transfer->received);
    buf_free(&transfer->chunk);
    buf_free(&transfer->raw);
    transfer->timer = NULL;
}

json_object *guest_call(struct context *context, struct sandbox *sandbox, json_object *request,
                        struct error *err)
{
    AUTO_TRANSFER struct transfer transfer = {context, sandbox};
    if (!transfer_open(&transfer, request, err))
        return NULL;
    return json_object_get(transfer_finish(&transfer, NULL, err));
}
