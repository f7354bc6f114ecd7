#include "guest/base/writers.h"

#include <pthread.h>

#include "guest/base/poller.h"
#include "proto/guest.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t granted = PTHREAD_COND_INITIALIZER;

/* Under the lock. */
static struct writers counts;
static size_t active;
static uint64_t cleared_leftovers;
static pid_t dormant[MAX_INTERPRETERS]; /* 0 where there is none */
static size_t holds;
static bool is_held; /* only the loop writes it, and so reads it without the lock */

void writers_add(enum writer writer)
{
    pthread_mutex_lock(&lock);
    active++;
    counts.starts++;
    counts.program_starts += writer == WRITER_PROGRAM;
    counts.job_starts += writer != WRITER_FS_HELPER;
    pthread_mutex_unlock(&lock);
}

void writers_remove(bool has_leftovers)
{
    pthread_mutex_lock(&lock);
    active--;
    counts.leftovers += has_leftovers;
    pthread_mutex_unlock(&lock);
}

static pid_t *find_dormant(pid_t pid)
{
    for (size_t i = 0; i < COUNT_OF(dormant); i++)
        if (dormant[i] == pid)
            return &dormant[i];
    return NULL;
}

void writers_set_dormant(pid_t pid, bool is_dormant)
{
    pthread_mutex_lock(&lock);
    pid_t *slot = find_dormant(is_dormant ? 0 : pid);
    if (slot)
        *slot = is_dormant ? pid : 0;
    pthread_mutex_unlock(&lock);
}

bool writers_is_dormant(pid_t pid)
{
    pthread_mutex_lock(&lock);
    bool is_dormant = find_dormant(pid);
    pthread_mutex_unlock(&lock);
    return is_dormant;
}

void writers_serve(void)
{
    pthread_mutex_lock(&lock);
    is_held = holds > 0;
    if (is_held)
        pthread_cond_signal(&granted);
    pthread_mutex_unlock(&lock);
}

bool writers_are_held(void)
{
    return is_held;
}

struct writers writers_now(void)
{
    pthread_mutex_lock(&lock);
    struct writers now = counts;
    now.are_active = active > 0;
    now.are_idle = !active && cleared_leftovers == counts.leftovers;
    pthread_mutex_unlock(&lock);
    return now;
}

void writers_clear_leftovers(struct writers seen)
{
    pthread_mutex_lock(&lock);
    cleared_leftovers = seen.leftovers;
    pthread_mutex_unlock(&lock);
}

void writers_hold(void)
{
    pthread_mutex_lock(&lock);
    holds++;
    if (!is_held)
        poller_interrupt();
    while (!is_held)
        pthread_cond_wait(&granted, &lock);
    pthread_mutex_unlock(&lock);
}

void writers_release(void)
{
    pthread_mutex_lock(&lock);
    if (--holds == 0)
        poller_interrupt();
    pthread_mutex_unlock(&lock);
}
