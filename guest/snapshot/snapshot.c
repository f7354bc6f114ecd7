#include "guest/snapshot/snapshot.h"

#include <malloc.h>
#include <pthread.h>

#include "guest/base/identity.h"
#include "guest/base/thread.h"
#include "guest/snapshot/captures.h"
#include "guest/snapshot/hash.h"
#include "guest/snapshot/image.h"
#include "guest/snapshot/link_calls.h"
#include "guest/snapshot/op.h"
#include "guest/snapshot/overlay.h"
#include "guest/snapshot/watch.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"

/* A scan recurses for each directory of a path. */
#define STACK_BYTES ((size_t)(16 * MIB))
#define WATCH_DELAY_MS 20 /* so that a busy writer does not wake the thread for each event */
#define MIN_TRIM_US 5000

/* Accessed only on the event loop thread. */
static struct {
    struct exchange *exchange; /* or NULL */
    uint32_t stream;
    size_t credit;
} open_request;

/* glibc locks its allocator around a fork. AddressSanitizer does not, and a child that is forked
 * while this thread allocates hangs. So in that build a fork waits, briefly, for it to be idle. */
static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;

#ifdef __SANITIZE_ADDRESS__
#define MAX_FORK_WAIT_NS 200000000
static bool is_locked_for_fork;

static void before_fork(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += MAX_FORK_WAIT_NS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    is_locked_for_fork = pthread_mutex_timedlock(&working, &until) == 0;
}

static void after_fork(void)
{
    if (is_locked_for_fork)
        pthread_mutex_unlock(&working);
}

__attribute__((constructor)) static void guard_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork);
}
#endif

static void perform(struct exchange *exchange)
{
    struct error err;
    int64_t began_us = clock_us();
    bool is_save = guest_op_of(exchange_request(exchange)) == GUEST_SAVE;
    json_object *reply = is_save ? op_save(exchange, &err) : op_restore(exchange, &err);
    exchange_finish(exchange, reply ? reply : error_reply_of(&err));
    if (clock_us() - began_us >= MIN_TRIM_US)
        malloc_trim(0);
}

static _Noreturn void work(void)
{
    for (bool has_events = false;;) {
        pthread_mutex_lock(&working);
        struct exchange *exchange = exchange_next();
        if (exchange || has_events)
            captures_set_unchanged(NULL);
        if (exchange) {
            perform(exchange);
        } else if (has_events) {
            watch_apply();
        }
        pthread_mutex_unlock(&working);
        has_events = !exchange && exchanges_wait(watch_fd(), -1);
        if (has_events)
            exchanges_wait(-1, WATCH_DELAY_MS);
    }
}

bool snapshot_start(struct snapshot_fds fds, struct error *err)
{
    if (!exchanges_init(err))
        return false;
    hash_init();
    watch_init(fds.inotify);
    overlay_init(&fds);
    roots_examine(&fds);
    if (identity_has_root() && !image_record(&fds, err))
        return false;
    index_reset();
    /* In this order, so that the links of a restore are not observed. */
    return thread_start(work, STACK_BYTES, err) && link_calls_start(err);
}

static void close_request(void)
{
    if (open_request.exchange)
        exchange_close(STEAL(open_request.exchange));
}

void snapshot_open(uint32_t stream, json_object *request)
{
    if (open_request.exchange) {
        struct error err;
        error_set(&err, ERROR_SANDBOX_FAILED, "an earlier request is still open");
        connection_reply_error(stream, &err);
        return;
    }
    open_request.exchange = exchange_open(request);
    open_request.stream = stream;
    open_request.credit = STREAM_WINDOW;
}

void snapshot_on_frame(const struct frame *frame)
{
    if (!open_request.exchange || frame->stream != open_request.stream)
        return;
    if (frame->type == FRAME_CREDIT) {
        open_request.credit += frame_credit(frame);
    } else if (frame->type == FRAME_END) {
        AUTO_JS json_object *end = frame_message(frame, NULL);
        exchange_end_input(open_request.exchange, end_totals_read(end));
    } else if (frame->type != FRAME_DATA ||
               !exchange_put_input(open_request.exchange, frame->payload)) {
        close_request();
    }
}

void snapshot_on_disconnect(void)
{
    close_request();
}

void snapshot_serve(void)
{
    struct exchange *exchange = open_request.exchange;
    if (!exchange)
        return;
    size_t taken = exchange_take_credit(exchange);
    if (taken)
        frame_write_credit(connection_output(), open_request.stream, taken);
    open_request.credit -= exchange_take_output(exchange, connection_output(), open_request.stream,
                                                open_request.credit);
    json_object *reply = exchange_take_reply(exchange);
    if (reply) {
        connection_reply(open_request.stream, reply, bytes_of(""));
        close_request();
    }
}
