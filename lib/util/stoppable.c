#include "lib/util/stoppable.h"

#include <errno.h>
#include <signal.h>

#include "lib/util/clock.h"

bool stoppable_start(struct stoppable *self, void *(*fn)(void *arg), void *arg)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sem_init(&self->stop, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits the mask */
    int failure = pthread_create(&self->thread, NULL, fn, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = failure;
    return !errno;
}

bool stoppable_sleep(struct stoppable *self, int64_t ms)
{
    int64_t until_ms = clock_ms() + ms;
    struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    return sem_clockwait(&self->stop, CLOCK_MONOTONIC, &until) != 0;
}

void stoppable_stop(struct stoppable *self)
{
    sem_post(&self->stop);
    pthread_join(self->thread, NULL);
    sem_destroy(&self->stop);
}
