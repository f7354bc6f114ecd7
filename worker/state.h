/* What the worker's files share. A job's way through them:
 *
 *     intake.c    takes it from Redis
 *     session.c   drives it, one at a time for each session
 *     converge.c  brings the session and its sandbox to the wanted state
 *     jobs/       does what its type asks
 *     work.c      stores its outcome
 *
 * A command in a sandbox that is in order never leaves the event loop. Anything else is a *task*: a
 * blocking procedure on a pool thread. A session has at most one task, and while it runs the task
 * owns the session and its work. The loop then touches only the channel and the atomic flags. */
#pragma once

#include <stdatomic.h>

#include "base/daemon.h"
#include "base/map.h"
#include "base/store.h"
#include "proto/digest.h"
#include "worker/backend/backend.h"
#include "worker/skill/catalog.h"

struct worker {
    struct daemon daemon;
    const struct config *config;
    struct store *store;
    struct backends backends;
    struct catalogs catalogs;

    char boot[17]; /* tells this membership from others under the same id */
    struct map sessions;
    size_t session_count; /* those in the map, and those that are closing */
    size_t running;

    struct {
        bool open;    /* the worker is a member, so there may be jobs for it */
        bool waiting; /* on Redis */
        bool cannot_wait;
        bool drained; /* Redis has seen that it drains, and will start no more jobs */
        char boot[17];
        struct watch *timer;
    } intake;
};

enum session_state {
    SESSION_IDLE,
    SESSION_WORKING,
    SESSION_RUNNING,
    SESSION_FINISHING,
    SESSION_TIDYING,
    SESSION_CLOSING,
};

struct session {
    struct worker *worker;
    char *key; /* TENANT:SESSION */
    char *tenant;
    char *profile; /* empty for the pseudo-session of jobs without one */
    int64_t fence;

    /* The loop's. */
    enum session_state state;
    int64_t last_seq;
    struct work *work;
    struct work *next; /* Redis can hand it out before the last one's finish is acknowledged */
    struct watch *driver;
    atomic_bool dropped; /* it is no longer this worker's */

    /* The task's, while there is one. */
    bool loaded; /* the next three have been read from Redis */
    bool had_sandbox;
    json_object *active; /* name to catalog entry */
    json_object *turns;  /* those begun before the first sandbox, whose folders it must get */
    json_object *staged; /* the same as `active` for what the sandbox holds */
    struct digest mount_signature;
    struct digest staged_signature;
    bool dirty; /* Redis has older values */
    struct sandbox *sandbox;
};

/* One job. */
struct work {
    struct worker *worker;
    struct session *session;
    int64_t seq;
    json_object *job;
    size_t size;
    int earlier_runs; /* that were lost; only a command with `retry` has any */
    const struct job_type *type;
    int64_t catalog_revision; /* as Redis had it when the job started */
    struct catalog *catalog;

    atomic_bool cancelled;
    struct transfer *transfer; /* the one that is open, for a cancel to abort */
    struct exec *exec;

    json_object *outcome;
    struct error err;     /* has a code if the job failed */
    json_object *tidying; /* a request for the guest, once the outcome is safe */
    const char *sandbox_state;
    int64_t staged_bytes;
    int64_t queued_us;
    int64_t began_us;
    int64_t staged_us;
    int64_t ran_us;
};

/* intake.c */
loop_fn intake_wait; /* of a worker; from then on by itself, while the intake is open */

/* session.c */
struct session *session_new(struct worker *worker, const char *key, int64_t fence,
                            const char *profile);
void session_give(struct session *session, struct work *work);
void session_cancel(struct session *session, int64_t seq);
void session_resume_output(struct session *session);
void session_wake(void *session); /* to look at its sandbox */
void session_drop(struct session *session);

/* For exec.c, when a command has ended, or a task must run before it can go on. */
void session_on_ran(struct session *session);
void session_needs_task(struct session *session);

/* work.c */
struct work *work_new(struct session *session, int64_t seq, struct bytes body);
void work_free(struct work *work);

/* False, with CANCELLED, once the job should stop. Long procedures ask now and then, some as
 * a callback, so `arg` is the work. */
bool work_goes_on(const void *arg, struct error *err);
bool work_sees(const struct work *work, const char *skill); /* within its `visible` */
void work_warn(struct work *work, const char *format, ...) PRINTF_LIKE(2, 3);

/* A script that starts with the session, its fence and the job's number. */
struct command work_script(const struct work *work, enum script script);

/* The script that stores the outcome. */
struct command work_conclusion(struct work *work);

/* The room in a result for an outcome. */
size_t work_result_room(const struct work *work);
