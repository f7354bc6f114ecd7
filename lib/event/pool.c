#include "lib/event/pool.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/queue.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"

#define IDLE_SEC 5
#define BASELINE_THREADS 2     /* periodic tasks may keep this many alive */
#define TRIM_INTERVAL_MS 10000 /* for a pool that is never idle */
#define STACK_SIZE MIB

struct task {
    STAILQ_ENTRY(task) link;
    loop_fn *work;
    loop_fn *done;
    void *arg;
};

struct pool {
    struct loop *loop;
    pthread_mutex_t lock;
    pthread_cond_t has_tasks;
    pthread_cond_t has_no_threads;
    STAILQ_HEAD(, task) tasks;
    size_t unfinished; /* tasks that are queued or running */
    size_t threads;
    size_t max_threads;
    pthread_t last_exited; /* joined by the next thread to exit */
    int64_t trimmed_ms;
    bool has_exited;
    bool closing;
};

struct pool *pool_new(struct loop *loop, size_t max_threads)
{
    struct pool *pool = mem_alloc(sizeof *pool);
    pool->loop = loop;
    pool->max_threads = max_threads;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_tasks, NULL);
    pthread_cond_init(&pool->has_no_threads, NULL);
    STAILQ_INIT(&pool->tasks);
    return pool;
}

/* Called with the lock held. Returns NULL when the thread should exit. */
static struct task *next_task(struct pool *pool)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SEC;
    while (STAILQ_EMPTY(&pool->tasks) && !pool->closing &&
           pthread_cond_clockwait(&pool->has_tasks, &pool->lock, CLOCK_MONOTONIC, &deadline) !=
               ETIMEDOUT) {
    }
    struct task *task = STAILQ_FIRST(&pool->tasks);
    if (task)
        STAILQ_REMOVE_HEAD(&pool->tasks, link);
    return task;
}

/* Returns the free memory between long-lived allocations to the kernel. Skipped under ASan, where
 * glibc's allocator is uninitialised and two threads that initialise it at once corrupt it. */
static void trim_heap(void)
{
#ifndef __SANITIZE_ADDRESS__
    malloc_trim(0);
#endif
}

/* The caller holds the lock. */
static void trim_if_due(struct pool *pool)
{
    if (clock_ms() - pool->trimmed_ms < TRIM_INTERVAL_MS)
        return;
    pool->trimmed_ms = clock_ms();
    pthread_mutex_unlock(&pool->lock);
    trim_heap();
    pthread_mutex_lock(&pool->lock);
}

static void *thread_main(void *arg)
{
    struct pool *pool = arg;
    pthread_mutex_lock(&pool->lock);
    for (struct task *task; (task = next_task(pool)); free(task)) {
        pthread_mutex_unlock(&pool->lock);
        task->work(task->arg);
        pthread_mutex_lock(&pool->lock);
        pool->unfinished--;
        loop_post(pool->loop, task->done, task->arg);
        trim_if_due(pool);
    }
    if (pool->has_exited)
        pthread_join(pool->last_exited, NULL);
    pool->last_exited = pthread_self();
    pool->has_exited = true;
    if (--pool->threads == 0)
        pthread_cond_signal(&pool->has_no_threads);
    bool is_idle = pool->threads <= BASELINE_THREADS && !pool->closing;
    pthread_mutex_unlock(&pool->lock);
    if (is_idle)
        trim_heap();
    return NULL;
}

static void add_thread(struct pool *pool)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setsigmask_np(&attributes, &all);
    int failure = pthread_create(&thread, &attributes, thread_main, pool);
    pthread_attr_destroy(&attributes);
    if (!failure) {
        pool->threads++;
        return;
    }
    log_error("cannot start a thread: %s", strerror(failure));
    if (pool->threads == 0)
        abort();
}

void pool_run(struct pool *pool, loop_fn *work, loop_fn *done, void *arg)
{
    struct task *task = mem_alloc(sizeof *task);
    *task = (struct task){.work = work, .done = done, .arg = arg};
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->tasks, task, link);
    if (++pool->unfinished > pool->threads && pool->threads < pool->max_threads)
        add_thread(pool);
    pthread_cond_signal(&pool->has_tasks);
    pthread_mutex_unlock(&pool->lock);
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_tasks);
    while (pool->threads > 0)
        pthread_cond_wait(&pool->has_no_threads, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    if (pool->has_exited)
        pthread_join(pool->last_exited, NULL);
    free(pool);
}
