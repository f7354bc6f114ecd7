/* The guest's view of a program that runs under a shim. If the shim is killed before the program
 * starts, another shim starts it; if later, the guest supervises the program itself.
 *
 * If earlier jobs have left so many processes that the program cannot start, they are killed, since
 * no command could run to end them. */
#pragma once

#include "guest/base/fds.h"
#include "guest/base/poller.h"
#include "guest/exec/shim.h"

enum child_state {
    CHILD_ENDED,       /* or not started */
    CHILD_IN_SHIM,     /* a shim is starting or supervising the program */
    CHILD_OUT_OF_PIDS, /* leftovers must be killed before it can start */
    CHILD_RETRYING,    /* they have been killed, and are reaped in the loop's next iteration */
    CHILD_ORPHANED,    /* the program outlived its shim */
};

/* Initialise it with NO_CHILD. It can run one program after another. */
struct supervised_child {
    enum child_state state;
    struct shim shim;

    /* Kept until the end, in case another shim needs them. */
    int fds[JOB_FD_COUNT];
    json_object *request;

    int attempts; /* to start it */
    pid_t orphan; /* the program, in CHILD_ORPHANED */
    int64_t oom_kills_at_start;
    int64_t kill_at_ms;
    int kills; /* how often kill_at_ms has passed */

    /* Valid once it has ended. */
    bool was_killed;
    int status;
};

#define NO_CHILD ((struct supervised_child){.shim.socket = -1, .fds = {-1, -1, -1}})

/* The caller has set `fds`. After a failure, or the end, it calls child_release_job. */
bool child_start(struct supervised_child *child, json_object *request, struct error *err);
void child_release_job(struct supervised_child *child);

/* Kills the program and all its descendants at once. */
void child_kill(struct supervised_child *child);

/* Sends the program a signal, and kills everything once it has ended, or after `timeout_ms`. */
void child_terminate(struct supervised_child *child, int signal, int64_t timeout_ms);

pid_t child_pid(const struct supervised_child *child); /* 0 unless the program is running */

/* Call it soon after the end, as it reads the OOM counter. */
struct exit_status child_exit_status(const struct supervised_child *child);

void child_on_wait(struct supervised_child *child, pid_t pid, int status);
void child_watch(const struct supervised_child *child, struct poller *poller);
void child_serve(struct supervised_child *child, const struct poller *poller);
