#include "lib/event/pool.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/queue.h>

#include "lib/obs/log.h"

#define IDLE_SEC 5
#define QUIET_THREADS 2 /* periodic chores may keep these */
#define STACK_SIZE MIB

struct chore {
    STAILQ_ENTRY(chore) link;
    loop_fn *work;
    loop_fn *done;
    void *arg;
};

struct pool {
    struct loop *loop;
    pthread_mutex_t lock;
    pthread_cond_t has_chores;
    pthread_cond_t has_no_threads;
    STAILQ_HEAD(, chore) chores;
    size_t unfinished; /* chores that are queued or running */
    size_t threads;
    size_t max_threads;
    pthread_t ended; /* the last thread that left; the next to leave joins it */
    bool has_ended;
    bool closing;
};

struct pool *pool_new(struct loop *loop, size_t max_threads)
{
    struct pool *pool = mem_alloc(sizeof *pool);
    pool->loop = loop;
    pool->max_threads = max_threads;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_chores, NULL);
    pthread_cond_init(&pool->has_no_threads, NULL);
    STAILQ_INIT(&pool->chores);
    return pool;
}

/* Called with the lock. NULL tells the thread to end. */
static struct chore *next_chore(struct pool *pool)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SEC;
    while (STAILQ_EMPTY(&pool->chores) && !pool->closing &&
           pthread_cond_clockwait(&pool->has_chores, &pool->lock, CLOCK_MONOTONIC, &deadline) !=
               ETIMEDOUT) {
    }
    struct chore *chore = STAILQ_FIRST(&pool->chores);
    if (chore)
        STAILQ_REMOVE_HEAD(&pool->chores, link);
    return chore;
}

/* What the work has freed lies between allocations that last. Under ASan, glibc's allocator has
 * never been set up, and two threads that do so at once break it. */
static void give_back_memory(void)
{
#ifndef __SANITIZE_ADDRESS__
    malloc_trim(0);
#endif
}

static void *serve(void *arg)
{
    struct pool *pool = arg;
    pthread_mutex_lock(&pool->lock);
    for (struct chore *chore; (chore = next_chore(pool)); free(chore)) {
        pthread_mutex_unlock(&pool->lock);
        chore->work(chore->arg);
        pthread_mutex_lock(&pool->lock);
        pool->unfinished--;
        loop_post(pool->loop, chore->done, chore->arg);
    }
    if (pool->has_ended)
        pthread_join(pool->ended, NULL);
    pool->ended = pthread_self();
    pool->has_ended = true;
    if (--pool->threads == 0)
        pthread_cond_signal(&pool->has_no_threads);
    bool is_quiet = pool->threads <= QUIET_THREADS && !pool->closing;
    pthread_mutex_unlock(&pool->lock);
    if (is_quiet)
        give_back_memory();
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
    int failure = pthread_create(&thread, &attributes, serve, pool);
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
    struct chore *chore = mem_alloc(sizeof *chore);
    *chore = (struct chore){.work = work, .done = done, .arg = arg};
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->chores, chore, link);
    if (++pool->unfinished > pool->threads && pool->threads < pool->max_threads)
        add_thread(pool);
    pthread_cond_signal(&pool->has_chores);
    pthread_mutex_unlock(&pool->lock);
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_chores);
    while (pool->threads > 0)
        pthread_cond_wait(&pool->has_no_threads, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    if (pool->has_ended)
        pthread_join(pool->ended, NULL);
    free(pool);
}
