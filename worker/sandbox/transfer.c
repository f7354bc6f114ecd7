#include "worker/sandbox/transfer.h"

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/sandbox/sandbox.h"

/* Waiting for the guest uses up its patience, and bytes that move restore it at this rate. So a
 * guest that trickles runs out as one that stalls does, and a transfer may be of any size. */
#define MIN_BYTES_PER_MS 16

json_object *request_new(const char *op)
{
    json_object *request = json_object_new_object();
    js_set_str(request, "op", op);
    return request;
}

bool guest_reply_is_ok(const json_object *reply, struct error *err)
{
    if (!js_get(reply, "error"))
        return true;
    /* A guest may blame the job, but not steer the worker. */
    enum error_code code = error_from_name(js_str(reply, "error"));
    bool allowed = code == ERROR_DISK_FULL || text_equal(error_status(code), "rejected");
    return error_set(err, allowed ? code : ERROR_SANDBOX_FAILED, "%s%.1500s%s",
                     code == ERROR_DISK_FULL ? "the sandbox's workspace is full: " : "",
                     js_str_or(reply, "message", "the guest failed"),
                     code == ERROR_DISK_FULL ? ". Remove files from it" : "");
}

static void note_progress(struct transfer *transfer, size_t bytes)
{
    transfer->behind_us -= MIN(transfer->behind_us, (int64_t)bytes * 1000 / MIN_BYTES_PER_MS);
}

/* Wakes the thread if what it waits for has happened, or never will. */
static void advance(struct transfer *transfer)
{
    if (!transfer->waiter)
        return;
    int64_t now_us = clock_us();
    transfer->behind_us += now_us - transfer->counted_us;
    transfer->counted_us = now_us;
    if (!transfer->failure.code && !transfer->attempt(transfer)) {
        watch_after(transfer->timer, MAX(transfer->timeout_ms - transfer->behind_us / 1000, 0));
        return;
    }
    watch_stop(transfer->timer);
    transfer->outcome.code = ERROR_NONE;
    if (transfer->failure.code)
        transfer->outcome = transfer->failure;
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
    buf_add(&transfer->arrived, data.data, data.len);
    if (data.len)
        advance(transfer);
}

static void on_credit(void *arg)
{
    advance(arg);
}

static void note_cut(struct transfer *transfer)
{
    error_set(&transfer->failure, ERROR_CHANNEL_LOST, "the channel to the sandbox was cut: %s",
              channel_trouble(transfer->work->session->sandbox->channel));
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    struct transfer *transfer = arg;
    transfer->ended = true;
    transfer->reply = reply;
    buf_add(&transfer->raw, raw.data, raw.len);
    if (reply)
        guest_reply_is_ok(reply, &transfer->failure);
    else
        note_cut(transfer);
    advance(transfer);
}

static void on_stall(void *arg)
{
    fail(arg, ERROR_SANDBOX_FAILED,
         "the sandbox stalled, or moved files too slowly, for longer than stall_sec");
}

void transfer_abort(struct transfer *transfer)
{
    fail(transfer, ERROR_CANCELLED, "the job was cancelled");
}

static void begin_step(void *arg, struct waiter *waiter)
{
    struct transfer *transfer = arg;
    if (!transfer->timer)
        transfer->timer = watch_timer(transfer->work->worker->daemon.loop, on_stall, transfer);
    transfer->waiter = waiter;
    transfer->counted_us = clock_us();
    advance(transfer);
}

static bool step(struct transfer *transfer, bool (*attempt)(struct transfer *), struct error *err)
{
    transfer->attempt = attempt;
    loop_await(transfer->work->worker->daemon.loop, begin_step, transfer);
    if (transfer->outcome.code)
        *err = transfer->outcome;
    return !transfer->outcome.code;
}

static bool attempt_open(struct transfer *transfer)
{
    static const struct call_events events = {on_data, on_credit, on_end};
    struct work *work = transfer->work;
    transfer->call = (struct call){&events, transfer};
    work->transfer = transfer;
    if (work_may_continue(work, &transfer->failure) &&
        !call_open(&transfer->call, work->session->sandbox->channel, transfer->message,
                   transfer->unsent))
        note_cut(transfer);
    transfer->message = NULL;
    return true;
}

bool transfer_open(struct transfer *transfer, struct work *work, json_object *request,
                   struct bytes raw, struct error *err)
{
    transfer->work = work;
    if (!transfer->timeout_ms)
        transfer->timeout_ms = (int64_t)(work->worker->config->stall_sec * 1000);
    transfer->message = request;
    transfer->unsent = raw;
    return step(transfer, attempt_open, err);
}

static bool attempt_write(struct transfer *transfer)
{
    if (transfer->ended)
        return !error_set(&transfer->failure, ERROR_SANDBOX_FAILED, "the guest answered too soon");
    size_t sent = call_send(&transfer->call, transfer->unsent);
    note_progress(transfer, sent);
    transfer->unsent.data += sent;
    transfer->unsent.len -= sent;
    return transfer->unsent.len == 0;
}

static bool write_bytes(void *arg, struct bytes data, struct error *err)
{
    struct transfer *transfer = arg;
    transfer->unsent = data;
    return step(transfer, attempt_write, err);
}

struct sink transfer_sink(struct transfer *transfer)
{
    return (struct sink){write_bytes, transfer};
}

static bool attempt_read(struct transfer *transfer)
{
    if (!transfer->arrived.len && !transfer->ended)
        return false;
    struct buf used = transfer->lent;
    transfer->lent = transfer->arrived;
    transfer->arrived = used;
    buf_truncate(&transfer->arrived, 0);
    note_progress(transfer, transfer->lent.len);
    call_grant(&transfer->call, transfer->lent.len);
    return true;
}

static bool read_bytes(void *arg, struct bytes *data, struct error *err)
{
    struct transfer *transfer = arg;
    if (!step(transfer, attempt_read, err))
        return false;
    *data = buf_bytes(&transfer->lent);
    return true;
}

struct source transfer_source(struct transfer *transfer)
{
    return (struct source){read_bytes, transfer};
}

static bool attempt_finish(struct transfer *transfer)
{
    if (transfer->message)
        call_send_end(&transfer->call, STEAL(transfer->message));
    return transfer->ended;
}

json_object *transfer_finish(struct transfer *transfer, const struct tar_totals *sent,
                             struct error *err)
{
    AUTO_JS json_object *totals = sent ? json_object_new_object() : NULL;
    if (sent) {
        js_set_int(totals, "entries", sent->entries);
        js_set_int(totals, "bytes", sent->bytes);
    }
    transfer->message = totals;
    if (!step(transfer, attempt_finish, err))
        return NULL;
    const struct sandbox *sandbox = transfer->work->session->sandbox;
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
    struct tar_totals sent = {js_int(reply, "entries", -1), js_int(reply, "bytes", -1)};
    return reply && tar_totals_match(sent, received, err) ? reply : NULL;
}

static void detach(void *arg, struct waiter *waiter)
{
    struct transfer *transfer = arg;
    call_abandon(&transfer->call);
    watch_free(transfer->timer);
    transfer->work->transfer = NULL;
    waiter_wake(waiter);
}

void transfer_close(struct transfer *transfer)
{
    if (!transfer->work)
        return;
    loop_await(transfer->work->worker->daemon.loop, detach, transfer);
    json_object_put(transfer->reply);
    buf_free(&transfer->arrived);
    buf_free(&transfer->lent);
    buf_free(&transfer->raw);
    transfer->work = NULL;
}

json_object *guest_ask(struct work *work, json_object *request, struct error *err)
{
    AUTO_TRANSFER struct transfer transfer = {0};
    if (!transfer_open(&transfer, work, request, bytes_of(""), err))
        return NULL;
    return json_object_get(transfer_finish(&transfer, NULL, err));
}
