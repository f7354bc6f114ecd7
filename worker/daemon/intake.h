/* Takes jobs from Redis. A blocking command waits for the wake list without emptying it, and the
 * script that does is pipelined behind it, so Redis runs it the moment there is work. A job is thus
 * marked as started only while its worker is connected. */
#pragma once

#include "worker/session/session.h"

struct intake {
    struct services *services;
    struct sessions *sessions;
    struct redis *redis; /* a connection of its own */
    struct watch *timer;
    bool is_waiting;
    bool cannot_wait;
    bool is_drained; /* Redis has seen that the worker drains, and will start no more jobs */

    /* When the latest take was sent. */
    char boot[BOOT_TOKEN_SIZE];
    int64_t generation; /* of the connection */
};

/* Starts to wait for jobs, and goes on by itself for as long as the worker is a member. `arg` is
 * the intake. */
void intake_wait(void *arg);
