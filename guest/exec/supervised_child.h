/* A program in the care of a shim, as the guest sees it. It copes with a shim that is killed:
 * another starts the program if that has not happened, and else the guest watches it by itself.
 *
 * Where earlier jobs have left so many processes that the program cannot start, those are killed,
 * as no command could be run to end them. */
#pragma once

#include "guest/exec/shim.h"

/* Start it as NO_CHILD. It can serve one program after another. */
struct supervised_child {
    struct shim shim;

    /* Kept until the end, in case another shim must have them. */
    int fds[JOB_FD_COUNT];
    json_object *request;

    int shims;
    enum { ROOM_ENOUGH, ROOM_LACKING, ROOM_MADE } room;
    pid_t orphan; /* the program, once its shim is dead */
    int64_t earlier_kills;

    bool is_running;
    int64_t kill_at_ms;
    int kills; /* how often that time has come */

    /* Once it no longer runs. */
    bool was_killed;
    int status;
};

#define NO_CHILD                                                                                   \
    {                                                                                              \
        .shim = {.socket = -1}, .fds = { -1, -1, -1 }                                              \
    }

/* The caller has set `fds`. After a failure it calls child_forget_job. */
bool child_start(struct supervised_child *child, json_object *request, struct error *err);
void child_forget_job(struct supervised_child *child);

/* Kills the program and all that it started, at once. */
void child_kill(struct supervised_child *child);

/* Sends it a signal, and does the same as soon as it has ended, or after `timeout_ms`. */
void child_end(struct supervised_child *child, int signal, int64_t timeout_ms);

pid_t child_pid(const struct supervised_child *child); /* 0 unless it has started and runs */

/* Adds `exit_code` or `signal`, and `oom_killed`, or with exit code 0 `oom_seen`. Call it soon
 * after the end. */
void child_describe_end(const struct supervised_child *child, json_object *reply);

void child_on_child(struct supervised_child *child, pid_t pid, int status);
void child_watch(const struct supervised_child *child, struct poller *poller);
void child_serve(struct supervised_child *child, const struct poller *poller);
