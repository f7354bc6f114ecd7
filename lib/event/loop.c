#include "lib/event/loop.h"

#include <event2/event.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "lib/obs/log.h"

struct watch {
    struct event *event;
    loop_fn *fn;
    void *arg;
};

struct async_call {
    STAILQ_ENTRY(async_call) link;
    loop_fn *fn;
    void *arg;
};

STAILQ_HEAD(async_calls, async_call);

struct loop {
    struct event_base *base;
    int wakeup_fd; /* an eventfd, signalled when a call is posted */
    struct watch *wakeup_watch;
    pthread_mutex_t lock;
    struct async_calls posted;
};

static _Thread_local bool is_loop_thread;

struct waiter {
    void (*start)(void *arg, struct waiter *waiter);
    void *arg;
    sem_t woken;
};

static void run_async_calls(void *arg)
{
    struct loop *loop = arg;
    struct async_calls batch = STAILQ_HEAD_INITIALIZER(batch);
    eventfd_t wakeups;
    eventfd_read(loop->wakeup_fd, &wakeups);
    pthread_mutex_lock(&loop->lock);
    STAILQ_CONCAT(&batch, &loop->posted);
    pthread_mutex_unlock(&loop->lock);

    for (struct async_call *call; (call = STAILQ_FIRST(&batch)); free(call)) {
        STAILQ_REMOVE_HEAD(&batch, link);
        call->fn(call->arg);
    }
}

static void on_library_log(int severity, const char *message)
{
    if (severity >= EVENT_LOG_WARN)
        log_warning("libevent: %s", message);
}

bool loop_is_this_thread(void)
{
    return is_loop_thread;
}

void loop_claim_thread(void)
{
    is_loop_thread = true;
}

struct loop *loop_new(void)
{
    loop_claim_thread();
    event_set_log_callback(on_library_log);
    struct loop *loop = mem_alloc(sizeof *loop);
    loop->base = event_base_new();
    loop->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!loop->base || loop->wakeup_fd < 0)
        abort();
    pthread_mutex_init(&loop->lock, NULL);
    STAILQ_INIT(&loop->posted);
    loop->wakeup_watch = watch_readable(loop, loop->wakeup_fd, run_async_calls, loop);
    watch_start(loop->wakeup_watch);
    return loop;
}

void loop_run(struct loop *loop)
{
    loop_claim_thread();
    event_base_dispatch(loop->base);
}

void loop_stop(struct loop *loop)
{
    ASSERT_ON_LOOP();
    event_base_loopbreak(loop->base);
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    ASSERT_ON_LOOP();
    for (struct async_call *call; (call = STAILQ_FIRST(&loop->posted)); free(call))
        STAILQ_REMOVE_HEAD(&loop->posted, link);
    watch_free(loop->wakeup_watch);
    event_base_free(loop->base);
    close(loop->wakeup_fd);
    free(loop);
}

void loop_post(struct loop *loop, loop_fn *fn, void *arg)
{
    struct async_call *call = mem_alloc(sizeof *call);
    *call = (struct async_call){.fn = fn, .arg = arg};
    pthread_mutex_lock(&loop->lock);
    STAILQ_INSERT_TAIL(&loop->posted, call, link);
    pthread_mutex_unlock(&loop->lock);
    eventfd_write(loop->wakeup_fd, 1);
}

static void start_waiter(void *arg)
{
    struct waiter *waiter = arg;
    waiter->start(waiter->arg, waiter);
}

void loop_await(struct loop *loop, void (*start)(void *arg, struct waiter *waiter), void *arg)
{
    assert(!loop_is_this_thread()); /* it would deadlock */
    struct waiter waiter = {.start = start, .arg = arg};
    sem_init(&waiter.woken, 0, 0);
    loop_post(loop, start_waiter, &waiter);
    TEMP_FAILURE_RETRY(sem_wait(&waiter.woken));
    sem_destroy(&waiter.woken);
}

void waiter_wake(struct waiter *waiter)
{
    ASSERT_ON_LOOP();
    sem_post(&waiter->woken);
}

static void on_event(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    struct watch *watch = arg;
    watch->fn(watch->arg);
}

static struct watch *watch_new(struct loop *loop, int fd, short what, loop_fn *fn, void *arg)
{
    ASSERT_ON_LOOP();
    struct watch *watch = mem_alloc(sizeof *watch);
    *watch = (struct watch){event_new(loop->base, fd, what, on_event, watch), fn, arg};
    if (!watch->event)
        abort();
    return watch;
}

struct watch *watch_readable(struct loop *loop, int fd, loop_fn *fn, void *arg)
{
    return watch_new(loop, fd, EV_READ | EV_PERSIST, fn, arg);
}

struct watch *watch_writable(struct loop *loop, int fd, loop_fn *fn, void *arg)
{
    return watch_new(loop, fd, EV_WRITE | EV_PERSIST, fn, arg);
}

struct watch *watch_signal(struct loop *loop, int signal, loop_fn *fn, void *arg)
{
    return watch_new(loop, signal, EV_SIGNAL | EV_PERSIST, fn, arg);
}

struct watch *watch_timer(struct loop *loop, loop_fn *fn, void *arg)
{
    return watch_new(loop, -1, 0, fn, arg);
}

void watch_start(struct watch *watch)
{
    ASSERT_ON_LOOP();
    event_add(watch->event, NULL);
}

void watch_stop(struct watch *watch)
{
    ASSERT_ON_LOOP();
    event_del(watch->event);
}

void watch_after(struct watch *timer, int64_t ms)
{
    ASSERT_ON_LOOP();
    event_add(timer->event, &(struct timeval){ms / 1000, ms % 1000 * 1000});
}

bool watch_is_set(const struct watch *timer)
{
    ASSERT_ON_LOOP();
    return event_pending(timer->event, EV_TIMEOUT, NULL);
}

void watch_soon(struct watch *watch)
{
    ASSERT_ON_LOOP();
    event_active(watch->event, EV_TIMEOUT, 1);
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    ASSERT_ON_LOOP();
    event_free(watch->event);
    free(watch);
}
