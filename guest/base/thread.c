#include "guest/base/thread.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

struct start {
    void (*fn)(void);
    sem_t is_running;
};

static void *run(void *arg)
{
    struct start *start = arg;
    void (*fn)(void) = start->fn;
    sem_post(&start->is_running);
    fn();
    return NULL;
}

bool thread_start(void (*fn)(void), size_t stack_bytes, struct error *err)
{
    struct start start = {.fn = fn};
    sem_init(&start.is_running, 0, 0);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    errno = pthread_create(&thread, &attributes, run, &start);
    pthread_attr_destroy(&attributes);
    return (!errno && TEMP_FAILURE_RETRY(sem_wait(&start.is_running)) == 0) ||
           error_system(err, "starting a thread");
}
