/* What the worker's files share. A job's way through them:
 *
 *     intake.c    takes it from Redis
 *     session.c   drives it, one at a time for each session
 *     converge.c  brings the session and its sandbox to the wanted state
 *     jobs/       does what its type asks
 *     work.c      stores its outcome
 *
 * The process jobs that pass the session's queue go from intake.c to asides.c instead.
 *
 * Between jobs a session does the *chores* of chore.c, and keep/ has all that lets it outlast this
 * worker, its sandbox, or Redis's data.
 *
 * A command in a sandbox that is in order never leaves the event loop. Anything else is a *task*: a
 * blocking procedure on a pool thread. A session has at most one task, and while it runs the task
 * owns the session and its work. The loop then touches only the channel and the atomic flags. */
#pragma once

#include <stdatomic.h>

#include "lib/store/store.h"
#include "lib/util/digest.h"
#include "lib/util/map.h"
#include "service/daemon.h"
#include "worker/backend/instances.h"
#include "worker/sandbox/proxy.h"
#include "worker/session/ledger.h"
#include "worker/session/process_requests.h"
#include "worker/skills/catalog.h"

#define LIFE_SIZE 33
#define PACKING_SLOTS 8

struct worker {
    struct daemon daemon;
    const struct config *config;
    struct store *store;
    struct instances instances;
    struct catalogs catalogs;

    struct ledgers ledgers;
    struct spares *spares;
    struct dialer dialer;
    struct meter *meter;

    char boot[17];                  /* tells this membership from others under the same id */
    _Atomic int64_t lease_until_ms; /* on clock_ms; never later than Redis has it */
    _Atomic int64_t *revisions;     /* of each profile's spec; the fleet's newest is the highest */
    bool is_draining;
    int64_t packing_since_ms[PACKING_SLOTS]; /* of the chores that pack a workspace; 0 if free */

    struct map sessions;
    size_t session_count; /* those in the map, and those that are closing */
    size_t running;

    struct {
        bool open;    /* the worker is a member, so there may be jobs for it */
        bool waiting; /* on Redis */
        bool cannot_wait;
        bool drained; /* Redis has seen that it drains, and will start no more jobs */
        char boot[17];
        int64_t generation; /* of the connection, when the latest take was sent */
        struct watch *timer;
    } intake;
};

enum session_state {
    SESSION_IDLE,
    SESSION_WORKING,
    SESSION_RUNNING,
    SESSION_FINISHING,
    SESSION_TENDING,
    SESSION_CLOSING,
};

/* Where a session's files are. */
enum workspace {
    WORKSPACE_NONE,  /* it has never had a sandbox */
    WORKSPACE_LIVE,  /* in its sandbox; or if it has none, gone but for the latest checkpoint */
    WORKSPACE_SAVED, /* all in its checkpoint */
};

struct session {
    struct worker *worker;
    char *key; /* TENANT:SESSION */
    char *tenant;
    bool is_pseudo; /* that of a tenant's jobs without a session */
    int64_t fence;

    /* The loop's. */
    enum session_state state;
    int64_t last_seq;
    struct work *work;
    struct work *next; /* Redis can hand it out before the last one's finish is acknowledged */
    struct watch *driver;
    atomic_bool dropped;         /* it is no longer this worker's */
    bool must_yield;             /* another session waits for its place */
    int64_t used_ms;             /* when a job last ended, or its sandbox was last found in use */
    _Atomic int64_t attended_ms; /* the same, but work in the background does not count */
    int64_t rest_until_ms;       /* before its next chore */
    int failures;                /* of chores, in a row */
    json_object *told;           /* its fields as Redis last got them, or NULL */
    struct ledger ledger;
    struct asides asides;

    /* The task's, while there is one. keep/fields.h stores and loads them. */
    bool loaded;
    bool dirty; /* Redis has older values */
    bool was_closed;
    bool had_expired; /* Redis knew of an earlier session of this name that was deleted */
    char *profile;
    json_object *active; /* name to catalog entry */
    json_object *turns;  /* those begun before the first sandbox, whose folders it must get */
    json_object *staged; /* the same as `active` for what the sandbox holds */
    struct digest mount_signature;
    struct digest staged_signature;
    json_object *news;    /* members for the result of the next job that uses the sandbox */
    json_object *tidying; /* a request for the guest, once the last outcome is safe */
    int64_t retain_ms;
    int64_t expiry_due_ms; /* on clock_ms: when attachments in its sandbox may expire, or 0 */

    struct sandbox *sandbox;
    struct exit_info *fate; /* of the last guest, if that died */
    enum workspace workspace;
    _Atomic int64_t unsaved_ms; /* since when the workspace may differ from its checkpoint, or 0 */

    struct {
        bool is_read;
        struct store_version version;
        json_object *checkpoint; /* or NULL; it holds once the record is read */
        char *checkpoint_at;
        int64_t revision;
        int64_t expires_ms;
        bool is_due;             /* the store has older values that matter */
        bool may_have_ended_job; /* a chore has given Redis its ledger since the last job */
    } record;
};

/* One job; or an aside, which has no `seq`; or a chore, which has no `job` either. */
struct work {
    struct worker *worker;
    struct session *session;
    int64_t seq;
    json_object *job;
    size_t size;
    json_object *claim;      /* the loop's: what Redis would need to know the job again */
    char *name;              /* the same for every worker that gets the job */
    char *traceparent;       /* for the log, or NULL */
    int earlier_runs;        /* that were lost; only a command with `retry` has any */
    char sent_to[LIFE_SIZE]; /* the life of a guest that may have started the command, or "" */
    bool was_interrupted;    /* an earlier worker may have done some or all of it */
    const struct job_type *type;
    const struct chore *chore;
    int64_t *packing_slot;
    int64_t catalog_revision; /* as Redis had it when the job started */
    struct catalog *catalog;

    atomic_bool cancelled;
    struct transfer *transfer; /* the one that is open, for a cancel to abort */
    struct exec *exec;

    json_object *outcome;
    struct error err;     /* has a code if the job failed */
    json_object *tidying; /* a request for the guest, once the outcome is safe */
    bool used_sandbox;
    bool start_failed;  /* this worker could not start a sandbox for it */
    bool has_outcome;   /* it is in the ledger */
    size_t ledger_mark; /* how many had been added with it */
    bool shows_use;     /* a chore has found the session in use */
    int64_t staged_bytes;
    int64_t admitted_us; /* on clock_us */
    int64_t queued_us;
    int64_t began_us;
    int64_t staged_us;
    int64_t ran_us;
};

/* intake.c */
loop_fn intake_wait; /* of a worker; from then on by itself, while the intake is open */

/* membership.c */
bool worker_has_lease(const struct worker *worker); /* for any thread */

/* session.c */
struct session *session_new(struct worker *worker, const char *key, int64_t fence);
void session_give(struct session *session, struct work *work);
void session_cancel(struct session *session, int64_t seq);
void session_resume_output(struct session *session);
void session_wake(void *session); /* to see whether a chore is due */

/* For the task: keeps a warning for the next result, and for each after that up to the first of a
 * command, a file job or the start of a process, which are the results that a model sees. */
void session_add_notice(struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);

/* Forgets it. Its sandbox lives on for the next owner. */
void session_drop(struct session *session);

/* For exec.c, when a command has ended, or a task must run before it can go on. */
void session_on_ran(struct session *session);
void session_needs_task(struct session *session);

/* work.c */
struct work *work_new(struct session *session, int64_t seq, struct bytes body);
struct work *work_new_chore(struct session *session, const struct chore *chore);
void work_free(struct work *work);
struct log_subject work_subject(const struct work *work); /* for LOG_ABOUT */

/* False, with CANCELLED, once the job should stop. Long procedures ask now and then, some as
 * a callback, so `arg` is the work. */
bool work_may_continue(const void *arg, struct error *err);

/* Waits until the worker has its lease. False, with CANCELLED, if it is no longer the owner. */
bool work_holds_lease(const struct work *work, struct error *err);

/* Call it before the job can change the workspace. */
void work_use_sandbox(struct work *work);
bool work_sees(const struct work *work, const char *skill); /* within its `visible` */
void work_warn(struct work *work, const char *format, ...) PRINTF_LIKE(2, 3);

/* A script that starts with the session, its fence and the job's number. */
struct command work_script(const struct work *work, enum script script);

/* Enters the outcome in the ledger, and has Redis store it. */
void work_conclude(struct work *work, redis_fn *fn, void *arg);
void work_on_concluded(struct work *work, const redisReply *reply); /* for `fn` to call */

/* The room in a result for an outcome. */
size_t work_result_room(const struct work *work);
