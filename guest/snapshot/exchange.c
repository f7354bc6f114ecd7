#include "guest/snapshot/exchange.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "guest/base/poller.h"
#include "guest/snapshot/watch.h"

#define WATCH_INTERVAL_MS 20

struct exchange {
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
static struct exchange *queued; /* under the lock */
static int news = -1;           /* wakes the thread */

bool exchanges_init(struct error *err)
{
    news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return news >= 0 || error_system(err, "creating an eventfd");
}

static void exchange_free(struct exchange *exchange)
{
    json_object_put(exchange->request);
    json_object_put(exchange->reply);
    buf_free(&exchange->taken);
    buf_free(&exchange->data);
    free(exchange);
}

struct exchange *exchange_open(json_object *request)
{
    struct exchange *exchange = mem_alloc(sizeof *exchange);
    exchange->request = js_copy(request);
    pthread_mutex_lock(&lock);
    queued = exchange;
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
    return exchange;
}

void exchange_close(struct exchange *exchange)
{
    pthread_mutex_lock(&lock);
    bool is_in_thread = exchange != queued && !exchange->is_finished;
    exchange->is_closed = true;
    queued = NULL;
    pthread_mutex_unlock(&lock);
    if (is_in_thread)
        eventfd_write(news, 1);
    else
        exchange_free(exchange);
}

bool exchange_put_input(struct exchange *exchange, struct bytes data)
{
    pthread_mutex_lock(&lock);
    bool fits = !exchange->has_output && exchange->data.len + data.len <= STREAM_WINDOW;
    if (fits)
        buf_add(&exchange->data, data.data, data.len);
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
    return fits;
}

void exchange_end_input(struct exchange *exchange, struct end_totals totals)
{
    pthread_mutex_lock(&lock);
    exchange->has_end = true;
    exchange->totals = totals;
    pthread_mutex_unlock(&lock);
    eventfd_write(news, 1);
}

size_t exchange_take_credit(struct exchange *exchange)
{
    pthread_mutex_lock(&lock);
    size_t credit = exchange->credit;
    exchange->credit = 0;
    pthread_mutex_unlock(&lock);
    return credit;
}

size_t exchange_take_output(struct exchange *exchange, struct buf *frames, uint32_t stream,
                            size_t max_len)
{
    pthread_mutex_lock(&lock);
    bool was_full = exchange->data.len >= STREAM_WINDOW;
    size_t total = exchange->has_output ? MIN(exchange->data.len, max_len) : 0;
    for (size_t at = 0; at < total; at += FRAME_DATA_MAX)
        frame_write(frames, FRAME_DATA, stream,
                    (struct bytes){exchange->data.data + at, MIN(total - at, FRAME_DATA_MAX)});
    if (total)
        buf_consume(&exchange->data, total);
    pthread_mutex_unlock(&lock);
    if (was_full && total)
        eventfd_write(news, 1);
    return total;
}

json_object *exchange_take_reply(struct exchange *exchange)
{
    pthread_mutex_lock(&lock);
    json_object *reply = exchange->has_output && exchange->data.len ? NULL : STEAL(exchange->reply);
    pthread_mutex_unlock(&lock);
    return reply;
}

struct exchange *exchange_next(void)
{
    pthread_mutex_lock(&lock);
    struct exchange *exchange = STEAL(queued);
    pthread_mutex_unlock(&lock);
    return exchange;
}

bool exchanges_wait(int fd, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = news, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
    eventfd_t count;
    if (poll(fds, COUNT_OF(fds), timeout_ms) > 0 && fds[0].revents)
        eventfd_read(news, &count);
    return !fds[0].revents && fds[1].revents;
}

const json_object *exchange_request(const struct exchange *exchange)
{
    return exchange->request;
}

bool exchange_is_open(const struct exchange *exchange, struct error *err)
{
    return !exchange->is_closed || error_set(err, ERROR_CANCELLED, "the request was cancelled");
}

static bool wait_for_worker(const struct exchange *exchange, struct error *err)
{
    if (!exchange_is_open(exchange, err))
        return false;
    watch_read();
    exchanges_wait(-1, WATCH_INTERVAL_MS);
    return true;
}

bool exchange_write(struct exchange *exchange, struct bytes data, bool is_urgent, struct error *err)
{
    while (data.len) {
        pthread_mutex_lock(&lock);
        size_t len = exchange->data.len < STREAM_WINDOW ? MIN(data.len, STREAM_WINDOW) : 0;
        exchange->has_output = true;
        buf_add(&exchange->data, data.data, len);
        pthread_mutex_unlock(&lock);
        data = bytes_after(data, len);
        if (len && (is_urgent || data.len))
            poller_interrupt();
        if (!len && !wait_for_worker(exchange, err))
            return false;
    }
    return true;
}

/* Swaps the buffers, so that the loop can fill one while the thread reads the other. */
static bool take_input(struct exchange *exchange, struct end_totals *totals)
{
    struct buf empty = exchange->taken;
    buf_truncate(&empty, 0);
    pthread_mutex_lock(&lock);
    exchange->taken = exchange->data;
    exchange->data = empty;
    exchange->credit += exchange->taken.len;
    bool has_end = exchange->has_end;
    *totals = exchange->totals;
    pthread_mutex_unlock(&lock);
    return exchange->taken.len || has_end;
}

static bool read_input(void *arg, struct bytes *data, struct error *err)
{
    struct exchange *exchange = arg;
    struct end_totals totals;
    watch_read();
    while (!take_input(exchange, &totals))
        if (!wait_for_worker(exchange, err))
            return false;
    *data = buf_bytes(&exchange->taken);
    exchange->received += (int64_t)data->len;
    if (data->len)
        poller_interrupt();
    else if (exchange->received != MAX(totals.bytes, 0))
        return error_set(err, ERROR_DAMAGED, "%lld bytes of changes were sent, but %lld arrived",
                         (long long)totals.bytes, (long long)exchange->received);
    return exchange_is_open(exchange, err);
}

struct source exchange_input(struct exchange *exchange)
{
    return (struct source){read_input, exchange};
}

void exchange_finish(struct exchange *exchange, json_object *reply)
{
    pthread_mutex_lock(&lock);
    bool is_closed = exchange->is_closed;
    exchange->is_finished = true;
    exchange->reply = reply;
    pthread_mutex_unlock(&lock);
    if (is_closed)
        exchange_free(exchange);
    else
        poller_interrupt();
}
