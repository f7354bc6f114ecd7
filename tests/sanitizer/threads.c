/* Makes librdkafka work under ThreadSanitizer. It uses C11's threads, and glibc's bypass the
 * sanitizer, which crashes in a thread that it has not seen start. So they are defined here again.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <threads.h>

#define MUTEX(mtx) ((pthread_mutex_t *)(mtx))
#define COND(cnd) ((pthread_cond_t *)(cnd))

/* The sanitizer cannot see the atomics in librdkafka, and would report what they order. */
const char *__tsan_default_suppressions(void); // NOLINT(bugprone-reserved-identifier,cert-*)
const char *__tsan_default_suppressions(void)  // NOLINT(bugprone-reserved-identifier,cert-*)
{
    return "called_from_lib:librdkafka.so.1\n";
}

static int status_of(int error)
{
    return !error ? thrd_success : error == ETIMEDOUT ? thrd_timedout : thrd_error;
}

struct thread {
    thrd_start_t fn;
    void *arg;
};

static void *run_thread(void *arg)
{
    struct thread thread = *(struct thread *)arg;
    free(arg);
    thrd_exit(thread.fn(thread.arg));
}

int thrd_create(thrd_t *thr, thrd_start_t func, void *arg)
{
    struct thread *thread = malloc(sizeof *thread);
    if (!thread)
        return thrd_nomem;
    *thread = (struct thread){func, arg};
    return status_of(pthread_create(thr, NULL, run_thread, thread));
}

int thrd_join(thrd_t thr, int *res)
{
    void *result = NULL;
    int error = pthread_join(thr, &result);
    if (res)
        *res = (int)(long)result;
    return status_of(error);
}

int mtx_lock(mtx_t *mutex)
{
    return status_of(pthread_mutex_lock(MUTEX(mutex)));
}

int mtx_unlock(mtx_t *mutex)
{
    return status_of(pthread_mutex_unlock(MUTEX(mutex)));
}

void mtx_destroy(mtx_t *mutex)
{
    pthread_mutex_destroy(MUTEX(mutex));
}

int cnd_wait(cnd_t *cond, mtx_t *mutex)
{
    return status_of(pthread_cond_wait(COND(cond), MUTEX(mutex)));
}

int cnd_timedwait(cnd_t *cond, mtx_t *mutex, const struct timespec *time_point)
{
    return status_of(pthread_cond_timedwait(COND(cond), MUTEX(mutex), time_point));
}
