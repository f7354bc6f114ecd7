#include "guest/snapshot/snapshot.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>

#include "guest/snapshot/captures.h"
#include "guest/snapshot/hash.h"
#include "guest/snapshot/op.h"
#include "guest/snapshot/overlay.h"
#include "guest/snapshot/watch.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"

/* A scan recurses for each directory of a path. Only the pages that it uses take memory. */
#define STACK_BYTES ((size_t)(16 * MIB))
#define WATCH_DELAY_MS 20 /* so that a busy writer does not wake the thread for each event */
#define MIN_TRIM_US 5000

/* Accessed only on the event loop thread. */
static struct {
    struct call *call; /* or NULL */
    uint32_t stream;
    size_t credit;
} open_request;

static void perform(struct call *call)
{
    struct error err;
    int64_t began_us = clock_us();
    bool is_save = guest_op_of(call_request(call)) == GUEST_SAVE;
    json_object *reply = is_save ? op_save(call, &err) : op_restore(call, &err);
    call_finish(call, reply ? reply : error_reply_of(&err));
    if (clock_us() - began_us >= MIN_TRIM_US)
        malloc_trim(0);
}

static _Noreturn void *work(void *arg)
{
    (void)arg;
    for (bool has_events = false;;) {
        struct call *call = call_next();
        if (call || has_events)
            captures_set_unchanged(NULL);
        if (call) {
            perform(call);
        } else if (has_events) {
            watch_apply();
        }
        has_events = !call && calls_wait(watch_fd(), -1);
        if (has_events)
            calls_wait(-1, WATCH_DELAY_MS);
    }
}

bool snapshot_start(struct snapshot_fds fds, struct error *err)
{
    if (!calls_init(err))
        return false;
    hash_init();
    watch_init(fds.inotify);
    overlay_init(&fds);
    roots_examine(fds.upper);
    index_reset();
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    errno = pthread_create(&thread, &attributes, work, NULL);
    pthread_attr_destroy(&attributes);
    return !errno || error_system(err, "starting a thread");
}

static void close_request(void)
{
    if (open_request.call)
        call_close(STEAL(open_request.call));
}

void snapshot_open(uint32_t stream, json_object *request)
{
    if (open_request.call) {
        struct error err;
        error_set(&err, ERROR_SANDBOX_FAILED, "an earlier request is still open");
        connection_reply_error(stream, &err);
        return;
    }
    open_request.call = call_open(request);
    open_request.stream = stream;
    open_request.credit = STREAM_WINDOW;
}

void snapshot_on_frame(const struct frame *frame)
{
    if (!open_request.call || frame->stream != open_request.stream)
        return;
    if (frame->type == FRAME_CREDIT) {
        open_request.credit += frame_credit(frame);
    } else if (frame->type == FRAME_END) {
        AUTO_JS json_object *end = frame_message(frame, NULL);
        call_end_input(open_request.call, end_totals_read(end));
    } else if (frame->type != FRAME_DATA || !call_put_input(open_request.call, frame->payload)) {
        close_request();
    }
}

void snapshot_on_disconnect(void)
{
    close_request();
}

void snapshot_serve(void)
{
    struct call *call = open_request.call;
    if (!call)
        return;
    size_t taken = call_take_credit(call);
    if (taken)
        frame_write_credit(connection_output(), open_request.stream, taken);
    open_request.credit -=
        call_take_output(call, connection_output(), open_request.stream, open_request.credit);
    json_object *reply = call_take_reply(call);
    if (reply) {
        connection_reply(open_request.stream, reply, bytes_of(""));
        close_request();
    }
}
