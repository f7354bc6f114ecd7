#include "guest/snapshot/call.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "guest/base/poller.h"
#include "guest/snapshot/watch.h"

#define WATCH_INTERVAL_MS 20

struct call {
    /* The thread's. */
    json_object *request;
    struct buf taken; /* the input that it is reading */
    int64_t received;

    atomic_bool is_closed;

    /* Under the lock. */
    struct buf data; /* the input of a restore, or the output of a save */
    bool has_output;
    size_t credit;
    bool has_end;
    struct end_totals totals;
    bool is_finished;
    json_object *reply;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct call *queued; /* under the lock */
static int news = -1;       /* wakes the thread */

bool calls_init(struct error *err)
{
    news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return news >= 0 || error_system(err, "creating an eventfd");
}

static void call_free(struct call *call)
{
    json_object_put(call->request);
    json_object_put(call->reply);
    buf_free(&call->taken);
    buf_free(&call->data);
    free(call);
}

struct call *call_open(json_object *request)
{
    struct call *call = mem_alloc(sizeof *call);
    call->request = js_copy(request);
    pthread_mutex_lock(&lock);
    queued = call;
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
    return call;
}

void call_close(struct call *call)
{
    pthread_mutex_lock(&lock);
    bool is_in_thread = call != queued && !call->is_finished;
    call->is_closed = true;
    queued = NULL;
    pthread_mutex_unlock(&lock);
    if (is_in_thread)
        eventfd_write(news, 1);
    else
        call_free(call);
}

bool call_put_input(struct call *call, struct bytes data)
{
    pthread_mutex_lock(&lock);
    bool fits = !call->has_output && call->data.len + data.len <= STREAM_WINDOW;
    if (fits)
        buf_add(&call->data, data.data, data.len);
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
    return fits;
}

void call_end_input(struct call *call, struct end_totals totals)
{
    pthread_mutex_lock(&lock);
    call->has_end = true;
    call->totals = totals;
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
}

size_t call_take_credit(struct call *call)
{
    pthread_mutex_lock(&lock);
    size_t credit = call->credit;
    call->credit = 0;
    pthread_mutex_unlock(&lock);
    return credit;
}

size_t call_take_output(struct call *call, struct buf *frames, uint32_t stream, size_t max_len)
{
    pthread_mutex_lock(&lock);
    bool was_full = call->data.len >= STREAM_WINDOW;
    size_t total = call->has_output ? MIN(call->data.len, max_len) : 0;
    for (size_t at = 0; at < total; at += FRAME_DATA_MAX)
        frame_write(frames, FRAME_DATA, stream,
                    (struct bytes){call->data.data + at, MIN(total - at, FRAME_DATA_MAX)});
    if (total)
        buf_consume(&call->data, total);
    pthread_mutex_unlock(&lock);
    if (was_full && total)
        eventfd_write(news, 1);
    return total;
}

json_object *call_take_reply(struct call *call)
{
    pthread_mutex_lock(&lock);
    json_object *reply = call->has_output && call->data.len ? NULL : STEAL(call->reply);
    pthread_mutex_unlock(&lock);
    return reply;
}

struct call *call_next(void)
{
    pthread_mutex_lock(&lock);
    struct call *call = STEAL(queued);
    pthread_mutex_unlock(&lock);
    return call;
}

bool calls_wait(int fd, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = news, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
    eventfd_t count;
    if (poll(fds, COUNT_OF(fds), timeout_ms) > 0 && fds[0].revents)
        eventfd_read(news, &count);
    return !fds[0].revents && fds[1].revents;
}

const json_object *call_request(const struct call *call)
{
    return call->request;
}

bool call_is_open(const struct call *call, struct error *err)
{
    return !call->is_closed || error_set(err, ERROR_CANCELLED, "the request was cancelled");
}

static bool wait_for_worker(const struct call *call, struct error *err)
{
    if (!call_is_open(call, err))
        return false;
    watch_read();
    calls_wait(-1, WATCH_INTERVAL_MS);
    return true;
}

bool call_write(struct call *call, struct bytes data, bool is_urgent, struct error *err)
{
    while (data.len) {
        pthread_mutex_lock(&lock);
        size_t len = call->data.len < STREAM_WINDOW ? MIN(data.len, STREAM_WINDOW) : 0;
        call->has_output = true;
        buf_add(&call->data, data.data, len);
        pthread_mutex_unlock(&lock);
        data = bytes_after(data, len);
        if (len && (is_urgent || data.len))
            poller_interrupt();
        if (!len && !wait_for_worker(call, err))
            return false;
    }
    return true;
}

/* Swaps the buffers, so that the loop can fill one while the thread reads the other. */
static bool take_input(struct call *call, struct end_totals *totals)
{
    struct buf empty = call->taken;
    buf_truncate(&empty, 0);
    pthread_mutex_lock(&lock);
    call->taken = call->data;
    call->data = empty;
    call->credit += call->taken.len;
    bool has_end = call->has_end;
    *totals = call->totals;
    pthread_mutex_unlock(&lock);
    return call->taken.len || has_end;
}

static bool read_input(void *arg, struct bytes *data, struct error *err)
{
    struct call *call = arg;
    struct end_totals totals;
    watch_read();
    while (!take_input(call, &totals))
        if (!wait_for_worker(call, err))
            return false;
    *data = buf_bytes(&call->taken);
    call->received += (int64_t)data->len;
    if (data->len)
        poller_interrupt();
    else if (call->received != MAX(totals.bytes, 0))
        return error_set(err, ERROR_DAMAGED, "%lld bytes of changes were sent, but %lld arrived",
                         (long long)totals.bytes, (long long)call->received);
    return call_is_open(call, err);
}

struct source call_input(struct call *call)
{
    return (struct source){read_input, call};
}

void call_finish(struct call *call, json_object *reply)
{
    pthread_mutex_lock(&lock);
    bool is_closed = call->is_closed;
    call->is_finished = true;
    call->reply = reply;
    pthread_mutex_unlock(&lock);
    if (is_closed)
        call_free(call);
    else
        poller_interrupt();
}
