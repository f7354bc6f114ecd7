/* The guest's view of a program that runs under a shim: a command, a file job or a named process.
 * If the shim is killed before the program starts, another shim starts it; if later, the guest
 * supervises the program itself.
 *
 * If earlier jobs have left so many processes that the program cannot start, they are killed, since
 * no command could run to end them. If running commands use up the pids, the program waits. */
#pragma once

#include <sys/queue.h>

#include "guest/base/fds.h"
#include "guest/base/poller.h"
#include "guest/exec/shim.h"

enum child_state {
    CHILD_ENDED,       /* or not started */
    CHILD_IN_SHIM,     /* a shim is starting or supervising the program */
    CHILD_OUT_OF_PIDS, /* the latest attempt to start it failed */
    CHILD_RETRYING,    /* leftovers have been killed, and are reaped in the loop's next iteration */
    CHILD_WAITING,     /* for other commands to release pids */
    CHILD_ORPHANED,    /* the program outlived its shim */
};

/* Initialise it with NO_CHILD. It must not move or be freed until it has ended. */
struct supervised_child {
    enum child_state state;
    TAILQ_ENTRY(supervised_child) link; /* among those that have not ended */
    struct shim shim;

    /* Kept until the end, in case another shim needs them. */
    int fds[JOB_FD_COUNT];
    json_object *request;
    const char *name; /* of a named process, borrowed from `request`; else NULL */
    bool is_checking_storage;
    bool is_writer; /* it is counted in writers.h */

    int attempts;      /* to start it */
    bool is_contended; /* another child has changed state since the latest attempt */
    pid_t orphan;      /* the program, in CHILD_ORPHANED */
    int64_t kill_at_ms;
    int kills; /* how often kill_at_ms has passed */

    /* Whether the OOM killer struck while no other command ran, or while one did. */
    bool saw_own_oom;
    bool saw_shared_oom;
    bool was_short_of_memory; /* when its time ran out */
    int64_t refused_pids;     /* limit_hits_pids at the start */

    /* Valid once it has ended. */
    pid_t session; /* that the program led, or 0 */
    bool was_killed;
    bool has_leftovers; /* or may have */
    struct exit_status exit;
};

#define NO_CHILD ((struct supervised_child){.shim.socket = -1, .fds = {-1, -1, -1, -1}})

/* The caller has set `fds`. After a failure, or the end, it calls child_release. */
bool child_start(struct supervised_child *child, json_object *request, struct error *err);
void child_release(struct supervised_child *child);

/* 0 unless the program is running. */
pid_t child_pid(const struct supervised_child *child);

/* Signals the program's process group, if it is running. */
void child_signal(const struct supervised_child *child, int signal);

/* For a program that can write only at times. It is a writer from its start. */
void child_begin_writing(struct supervised_child *child);
void child_end_writing(struct supervised_child *child, bool has_leftovers);

/* Makes the check of storage.h while the program lives on. `is_checking_storage` until it passes.
 */
void child_check_storage(struct supervised_child *child);

/* Kills the program and all its descendants at once. */
void child_kill(struct supervised_child *child);

/* Sends the program a signal, and kills everything once it has ended, or after `timeout_ms`. */
void child_terminate(struct supervised_child *child, int signal, int64_t timeout_ms);

/* For one that has ended: kills what it left running in its session. */
void child_kill_session(struct supervised_child *child);

void children_on_wait(pid_t pid, int status);
void children_watch(struct poller *poller);
void children_serve(const struct poller *poller);
