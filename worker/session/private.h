/* What the files of worker/session share. Nothing outside this directory includes it.
 *
 *     session.c       drives a session and its maintenance, as plan.c decides
 *     jobs.c          holds its set of jobs, and starts each when plan.c allows
 *     reconcile.c     brings the session and its sandbox to the state that a job needs
 *     exec.c          sees a job's run through the guest
 *     job_run.c       stores a job's outcome
 *     choices.c       changes what it has chosen with `configure`
 *     lifetime.c      pauses and resumes it, and acts on the end of its lifetime
 *     samples.c       measures its sandbox for `metrics`
 *     ports.c         changes its exposed ports, and opens tunnels to them
 *     maintenance.c   does what is due between jobs
 *     eviction.c      gets it out of a sandbox that is about to be killed
 *     saver.h         lists the files that save it
 *     redis_fields.c, session_record.c and ledger.c let it outlast this worker, or Redis's data
 *
 * A command in a sandbox that is ready for it never leaves the event loop. Anything else is a
 * *task*: a blocking procedure on a pool thread. A session has at most one task. While it runs, the
 * task owns the session's state and its own job, and the loop reads a copy, the *view*.
 * So other jobs start, run and finish meanwhile, unless the task is *exclusive*: it may end the
 * sandbox. */
#pragma once

#include "lib/util/map.h"
#include "worker/sandbox/resources.h"
#include "worker/session/contexts.h"
#include "worker/session/ledger.h"
#include "worker/session/plan.h"
#include "worker/session/saver.h"
#include "worker/session/session.h"

#define MIN_LEDGER_SEC 86400 /* for Kafka to be done with a closed session's jobs */
#define PACKING_SLOTS 8      /* how many sessions' maintenance may save a workspace at once */

struct sessions {
    struct services *services;
    struct warm_pool *warm_pool;
    const struct job_handler *const *handlers;
    struct catalogs catalogs;
    struct ledgers ledgers;
    struct session_metrics *metrics;
    struct map by_key;
    size_t allocated;
    size_t running_jobs;
    int64_t packing_since_ms[PACKING_SLOTS]; /* 0 if the slot is free */
    int64_t outage_ms; /* when a save last stalled in the store, if none has committed since */
};

/* Where a session's files are. */
enum workspace {
    WORKSPACE_NONE,  /* it has never had a sandbox */
    WORKSPACE_LIVE,  /* in its sandbox; or if it has none, lost but for the log's head */
    WORKSPACE_SAVED, /* all in the log's head */
};

/* What the loop needs of the session's state to send a job to the guest, and to finish it. */
struct session_view {
    struct sandbox *sandbox;       /* NULL unless it holds the workspace */
    const struct profile *profile; /* as it is configured */
    json_object *choices;
    json_object *env;
    json_object *ports;
    json_object *active;
    json_object *pending;
    json_object *fields; /* only in the copy */
    struct lifetime lifetime;
    bool is_loaded;
    bool is_outdated;   /* its next job must replace the sandbox */
    bool is_reconciled; /* the sandbox is as the session's state says that it should be */
};

/* For `metrics`. The reading is the one that the next sample's CPU time is measured from. */
struct samples {
    json_object *latest; /* an array, or NULL */
    int64_t sandbox_number;
    int64_t read_at_us; /* on clock_us, or 0 */
    int64_t cpu_ms;
};

struct eviction {
    char sandbox[32];    /* the latest whose runtime has begun to evict it, or "" */
    int64_t deadline_ms; /* for its commands; PLAN_NEVER until the backend has answered */
    struct watch *timer; /* or NULL */

    /* The named process whose output a client last read while it ran. */
    char followed[WORD_MAX + 1];
    _Atomic int64_t followed_until_ms;
};

struct task {
    struct context *context;
    struct job_run *job; /* in SESSION_PREPARING */
    bool is_exclusive;   /* accessed only on the event loop thread */
    bool start_failed;   /* this worker could not start a sandbox for the job */

    /* In SESSION_MAINTAINING. */
    enum maintenance maintenance;
    struct context maintenance_context;
    struct error err;
    int64_t began_ms;
    int64_t *packing_slot;
    bool found_in_use;
};

struct session {
    struct sessions *all;
    struct services *services;
    char *key; /* TENANT:SESSION */
    char *tenant;
    int64_t fence;
    bool is_pseudo; /* it stands for a tenant's jobs without a session */

    /* Any thread may access these. Times are on clock_ms. */
    atomic_bool dropped;         /* it is no longer this worker's */
    _Atomic int64_t attended_ms; /* like used_ms, but background processes do not count */
    _Atomic int64_t traffic_ms;  /* when one of its ports last had any, or 0 */
    _Atomic int64_t unsaved_ms;  /* since when the workspace may differ from the log's head, or 0 */
    _Atomic int64_t change_count;   /* how often something has begun that may change it */
    _Atomic int64_t sandbox_number; /* how many sandboxes it has discarded */
    _Atomic int64_t last_pid;       /* see session_last_pid */

    struct contexts *contexts; /* has its own lock */

    /* Accessed only on the event loop thread. */
    enum session_state state;
    bool has_history;           /* it had been handed a job before the present batch */
    bool must_yield;            /* another session waits for its capacity slot */
    TAILQ_HEAD(, job_run) jobs; /* in the order in which Redis handed them out */
    int64_t last_seq;
    struct watch *driver;
    struct session_view view; /* while there is a task */
    int64_t used_ms;          /* when a job last ended, or its sandbox was last found in use */
    int64_t backoff_until_ms; /* before its next maintenance */
    int failures;             /* of maintenance, in a row */
    json_object *stored;      /* its fields as Redis last got them, or NULL */
    int unanswered_updates;   /* of those */
    struct ledger ledger;
    struct saver saver;
    struct eviction eviction;

    /* A ledger from the store may end jobs that Redis has handed out. Of the jobs up to this
     * number, only those whose ids are listed still run. */
    int64_t verified_seq;
    json_object *verified_ids;

    /* The session's state: owned by the task while there is one, and otherwise by the loop. */
    struct task task;
    enum { LOAD_NONE, LOAD_FIELDS_READ, LOAD_DONE } load;
    enum workspace workspace;
    bool is_dirty; /* Redis has older fields */
    bool was_closed;
    bool had_job;     /* an earlier one had the task, so placement may have weighed it otherwise */
    bool had_expired; /* Redis knew of an earlier session of this name that was deleted */
    char *profile;
    struct session_choices choices;
    struct skill_mounts skills;
    json_object *turns;       /* begun before the first sandbox, which must get their directories */
    json_object *pending;     /* see pending.c */
    json_object *post_commit; /* a request for the guest, due once the last outcome is stored */
    int64_t retain_ms;
    int64_t expiry_due_ms; /* when attachments in its sandbox may expire, or 0 */
    struct sandbox *sandbox;
    struct exit_info *last_exit; /* of the last guest, if that died */
    struct samples samples;

    struct storage storage; /* see saver.h for its owner */
};

/* A session's fields in Redis: all that its next owner needs. They are strings, and "" removes one.
 * A session record has the lasting ones too. */
/* clang-format off */
#define LASTING_FIELDS(F)                                                                          \
    F(TEXT, profile) F(TEXT, workspace) F(TEXT, skills) F(TEXT, turns) F(TEXT, news)               \
    F(TEXT, retain_ms) F(TEXT, contexts) F(TEXT, choices) F(TEXT, env) F(TEXT, labels)             \
    F(TEXT, ends_ms) F(TEXT, ports) F(TEXT, ttl_ms) F(TEXT, on_ttl) F(TEXT, auto_resume)           \
    F(TEXT, paused) F(TEXT, switched_by) F(TEXT, paused_retain_sec) F(TEXT, last_pid)
#define SESSION_FIELDS(F)                                                                          \
    LASTING_FIELDS(F) F(TEXT, sandbox) F(TEXT, secret) F(TEXT, guest_instance) F(TEXT, reach)      \
    F(TEXT, spec_signature) F(TEXT, spec_profile) F(TEXT, spec_revision) F(TEXT, mount_signature)  \
    F(TEXT, staged_signature) F(TEXT, checkpoint_at) F(TEXT, staged) F(TEXT, post_commit)          \
    F(TEXT, record) F(TEXT, record_expires_ms) F(TEXT, expired) F(TEXT, ends_at)               \
    F(TEXT, authority_seed) F(TEXT, retained_until) F(TEXT, reindexed) /* see sessions_copy_record */
/* clang-format on */
MESSAGE(lasting_fields, LASTING_FIELDS)
MESSAGE(session_fields, SESSION_FIELDS)

/* Functions under "loop" belong to the event loop thread. Those under "task" block. */

/* session.c: loop */
void session_wake(void *session);
void session_drop(struct session *session); /* its sandbox lives on for the next owner */
void session_start_task(struct session *session, struct task task, loop_fn *run, loop_fn *on_done);
void session_end_task(struct session *session);
struct context session_new_context(struct session *session);

/* For the state's owner: its profile, or if this worker does not serve that, its sandbox's. NULL
 * without a sandbox. */
const struct profile *session_sandbox_profile(const struct session *session);

/* jobs.c: loop */
#define EACH_JOB(job, session)                                                                     \
    for (struct job_run *job = TAILQ_FIRST(&(session)->jobs), *next_job;                           \
         (job) && (next_job = TAILQ_NEXT(job, link), true); (job) = next_job)

void jobs_start(struct session *session);     /* those that may; in a dropped session, frees them */
void session_finish_job(struct job_run *job); /* it has ended, and may have to wait for a save */
void session_answer_job(struct job_run *job); /* it need wait no longer */
void session_requeue_job(struct job_run *job); /* it must be started again */

/* Whether a job other than `except` may be changing files. */
bool jobs_may_write(const struct session *session, const struct job_run *except);

/* Returns a new array of the jobs that have no outcome yet, and sets *count. The caller frees it.
 * With `is_update`, their progress is taken as what Redis has from now on. */
struct held_job *jobs_describe(struct session *session, bool is_update, size_t *count);

/* view.c */
struct session_view session_live_view(const struct session *session); /* for the state's owner */
struct session_view session_view(const struct session *session);      /* loop */
void session_copy_view(struct session *session);                      /* loop, as a task starts */
void session_free_view(struct session *session);                      /* loop, as it ends */

/* Task. Takes the sandbox from the view and the saver, before it is reattached to or freed. */
void session_hide_sandbox(struct session *session);

/* Task. Copies the view anew. With `is_final`, the task will not end the sandbox from now on. */
void session_refresh_view(struct session *session, bool is_final);

/* job_run.c: loop */
struct job_run *job_run_new(struct session *session, int64_t seq,
                            const struct job_assignment *assignment);
bool job_is_kind(const struct job_run *job, enum job_kind kind);
bool job_is_request(const struct job_run *job);
bool job_is_poll(const struct job_run *job); /* a request that changes nothing */
void job_run_free(struct job_run *job);
void job_set_state(struct job_run *job, enum job_state state);
json_object *job_new_outcome(void);
void job_describe_end(struct job_run *job); /* adds its error, worker and timings to the outcome */

/* A new row for a ledger. It has only the summary of an outcome of over `room` bytes. */
json_object *job_row_of(const struct job_run *job, json_object *outcome, size_t room);
void job_store_outcome(struct job_run *job, finish_reply_fn *fn);
void job_on_outcome_stored(struct job_run *job,
                           const struct finish_reply *reply); /* for `fn` to call */

/* For the job's owner, before the job can change the workspace. */
void job_use_sandbox(struct job_run *job);
void session_mark_unsaved(struct session *session);

/* job_save.c: loop. Forgets the job's outcome, and queues it again. */
void job_start_over(struct job_run *job);

/* pending.c: what later results must report. For the state's owner, but the last is for the loop.
 */
void pending_add_notice(struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
void pending_set_sandbox_state(struct session *session, const char *state);
void pending_add_damage(struct session *session, const char *cause); /* to its latest snapshot */
void pending_report(struct job_run *job);

/* reconcile.c */
bool reconcile_job(struct job_run *job, struct error *err); /* task: all that it does for a job */

/* Task. If the job may not see the skill, or that was deleted, its result says so. */
bool reconcile_keeps_skill(struct job_run *job, const char *skill, const json_object *entry);

/* Loop. Whether the job can go to the guest without a task, and whether its task may end the
 * sandbox.
 */
bool reconcile_is_needless(struct job_run *job, const struct session_view *view);
bool reconcile_may_end_sandbox(const struct job_run *job, const struct session_view *view);

/* lifecycle.c: task */

/* Reattaches if the channel is down. A sandbox that is gone, or silent for grace_sec, is discarded.
 * Returns whether the session still has one, which is connected unless the task was cancelled. */
bool lifecycle_reattach(struct session *session);

/* Gives the session a sandbox that is connected, is of its profile, and holds its workspace. */
bool lifecycle_ensure(struct session *session, struct error *err);

/* For a sandbox that has just been given the files of the log's head. */
void lifecycle_adopt_files(struct session *session);

/* Retires the sandbox, if there is one, and destroys it. What was not saved is lost. */
bool lifecycle_discard(struct session *session, struct error *err);

/* Sends session->post_commit, which stays pending if the task is cancelled. */
void lifecycle_post_commit(struct session *session);

/* choices.c: for the state's owner, but the last is for any thread */
void session_choices_free(struct session_choices *choices);

/* Its effective cpus and memory under that profile. Each is 0 unless it has chosen it. */
struct resources session_chosen_resources(const struct session *session,
                                          const struct profile *profile);

/* Whether it is a `configure` that may need another sandbox. */
bool job_chooses_spec(const struct job_run *job);

/* Task. After a change of session->choices. */
void session_note_choices(struct session *session);

/* lifetime.c: for the state's owner */

/* When a session is closed, since 1970. 0 if it has no lifetime, or pauses at the end of it. */
int64_t lifetime_closes_ms(const struct lifetime *lifetime);
bool lifetime_has_ended(const struct lifetime *lifetime);
bool lifetime_has_paused_retention(const struct lifetime *lifetime);
int64_t lifetime_retain_ms(const struct session *session); /* how long it may now go unused */
struct lifetime lifetime_configured(struct lifetime lifetime, const struct job_run *configure);

/* Whether it is Redis's `close` or `pause` for a deadline that the session no longer has. */
bool job_is_for_old_deadline(const struct job_run *job);

/* Task. Closes or pauses a session that is past its deadline, if Redis may not know that. */
bool lifetime_end_if_overdue(struct job_run *job, struct error *err);

/* These fail with SESSION_NOT_FOUND for a job with `must_exist`, and with SESSION_PAUSED. */
bool lifetime_check_exists(const struct job_run *job, struct error *err);
bool lifetime_check_unpaused(const struct session *session, struct error *err);

/* ports.c: any thread */
bool session_had_traffic(const struct session *session, int64_t window_ms);

/* attachment_expiry.c */
bool expiry_is_due(const struct session *session);
void expiry_run(struct session *session); /* task; a failure is logged and retried later */

/* eviction.c: loop, but the last two are for the task */
void eviction_drive(struct session *session);
void eviction_note_result(const struct job_run *job);
bool eviction_has_stopped(const struct job_run *job); /* its run in the guest that has it */

/* While there is no task. Whether giving it up would end a process that a client waits for. */
bool eviction_delays_drain(const struct session *session);

/* For a job that has ended. True if the eviction stopped it and it runs again in the next sandbox.
 * Otherwise its error says why it was stopped. */
bool eviction_repeats_job(struct job_run *job);

void eviction_note_adoption(struct session *session);

/* Hibernates the session, if its sandbox is evicted. It is ELSEWHERE if the next one would be too.
 */
bool eviction_leave_sandbox(struct session *session, struct error *err);

/* maintenance.c */
struct maintenance_type {
    const char *description; /* for the log */
    bool (*perform)(struct session *session, struct error *err);
    bool is_exclusive;
    bool packs; /* it may save the workspace, and so needs a packing slot */
};

extern const struct maintenance_type maintenance_types[];

/* handover.c: task */

/* Saves the session and gives it up, with the task's job put back in its queue. */
bool handover_leave(struct session *session, struct error *err);

/* For a job whose sandbox failed to start, as `err` says: passes the session to a worker that has
 * not failed it yet. False, with the cause still in `err`, if there is none. */
bool handover_retry_elsewhere(struct session *session, struct error *err);

/* These are maintenance. */
bool handover_release(struct session *session, struct error *err);
bool handover_yield(struct session *session, bool is_working, struct error *err);
bool handover_drain(struct session *session, struct error *err);
void handover_abandon(struct session *session); /* for one that has nothing to save */

/* redis_fields.c */
json_object *fields_of(const struct session *session); /* a new object */
void fields_read_lasting(struct session *session, const json_object *object);

/* Task. It is QUOTA_EXCEEDED if they name a sandbox for which the tenant has no room. */
bool fields_store(struct session *session, struct error *err);

/* Task. The same for a sandbox that is about to start. It is ELSEWHERE if this worker has no room
 * for it, and NO_WORKER if none could have. */
bool fields_store_new_sandbox(struct session *session, struct error *err);

/* Loop, while there is no task. The same if they have changed, without waiting. */
void fields_send(struct session *session);

/* Loop, also during a task. Sends the changed contexts at once, ahead of the job's save and its
 * outcome, and has the record follow. */
void fields_send_contexts(struct session *session);

/* Loop. Sends those again that were sent last. */
void fields_resend(struct session *session);

/* Task. Reads the session once: from Redis, and from its record if that is newer. It attaches to
 * the last owner's sandbox. Sets was_answered of the jobs that the record shows as done. */
bool fields_load(struct session *session, struct error *err);

/* fenced.c: scripts that Redis runs only for a session's owner. One that it refuses as "fenced"
 * drops the session. While Redis waits for this worker's announcement, a script is retried. */

/* Loop. Takes over `fields`, which is NULL unless the script writes them. */
void fenced_send(struct session *session, struct script_call *call, json_object *fields);

/* Task. The same, and waits. After a refusal or a failure it sets `err` and returns SCRIPT_ERROR.
 */
enum script_verdict fenced_wait(struct session *session, struct script_call *call,
                                struct error *err);

/* Task. The same for a call that `prepare` makes on the loop, from the jobs that the session holds.
 */
typedef struct script_call *fenced_prepare_fn(void *arg, struct held_job *jobs, size_t count);
enum script_verdict fenced_wait_with_jobs(struct session *session, fenced_prepare_fn *prepare,
                                          void *arg, json_object *fields, struct error *err);

/* Prepares session_announce.lua. It adds to `args` the session and `ledger`, which may be NULL. */
struct script_call *fenced_announcement(const struct session *session,
                                        struct session_announce_args args,
                                        const json_object *ledger, session_announce_reply_fn *fn,
                                        void *arg);

/* metrics.c: the first for the loop, the others for any thread */
void metrics_count_job(const struct job_run *job);
struct session_metrics *metrics_new(void);
void metrics_count_takeover(struct session_metrics *metrics);
void metrics_count_checkpoint(struct session_metrics *metrics, bool is_saved);
