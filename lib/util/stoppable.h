/* A thread that does periodic work until it is stopped. It gets no signals. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "lib/util/mem.h"

struct stoppable {
    pthread_t thread;
    sem_t stop;
};

bool stoppable_start(struct stoppable *self, void *(*fn)(void *arg), void *arg); /* sets errno */

/* For the thread. False if it must return. */
bool stoppable_sleep(struct stoppable *self, int64_t ms);

/* Waits until the thread has returned. */
void stoppable_stop(struct stoppable *self);
