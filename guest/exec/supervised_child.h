/* A program in the care of a keeper, as the guest sees it. It copes with a keeper that is killed:
 * another starts the program if that has not happened, and else the guest watches it by itself.
 *
 * Where earlier jobs have left so many processes that the program cannot start, those are killed,
 * as no command could be run to end them. */
#pragma once

#include "guest/exec/shim.h"

/* Start it as NO_WARD. It can serve one program after another. */
struct ward {
    struct keeper keeper;

    /* Kept until the end, in case another keeper must have them. */
    int fds[JOB_FD_COUNT];
    json_object *request;

    int keepers;
    enum { ROOM_ENOUGH, ROOM_LACKING, ROOM_MADE } room;
    pid_t orphan; /* the program, once its keeper is dead */
    int64_t earlier_kills;

    bool is_running;
    int64_t kill_at_ms;
    int kills; /* how often that time has come */

    /* Once it no longer runs. */
    bool was_killed;
    int status;
};

#define NO_WARD                                                                                    \
    {                                                                                              \
        .keeper = {.socket = -1}, .fds = { -1, -1, -1 }                                            \
    }

/* The caller has set `fds`. After a failure it calls ward_forget_job. */
bool ward_start(struct ward *ward, json_object *request, struct error *err);
void ward_forget_job(struct ward *ward);

/* Kills the program and all that it started, at once. */
void ward_kill(struct ward *ward);

/* Sends it a signal, and does the same as soon as it has ended, or after `timeout_ms`. */
void ward_end(struct ward *ward, int signal, int64_t timeout_ms);

pid_t ward_pid(const struct ward *ward); /* 0 unless it has started and runs */

/* Adds `exit_code` or `signal`, and `oom_killed`, or with exit code 0 `oom_seen`. Call it soon
 * after the end. */
void ward_describe_end(const struct ward *ward, json_object *reply);

void ward_on_child(struct ward *ward, pid_t pid, int status);
void ward_watch(const struct ward *ward, struct poller *poller);
void ward_serve(struct ward *ward, const struct poller *poller);
