/* How a session's files get into the store. Private to worker/session.
 *
 *     job_save.c     decides whether a result must wait for a save, and what it says
 *     saver.c        runs one save at a time, when a job waits for one or a timer is due
 *     save.c         is the blocking part: it captures the changes, and commits them
 *     snapshots.c    has the saves that a job or maintenance asks for
 *     restore_job.c  gives the session a snapshot's files
 *     close.c        deletes the session
 *     resume.c       reads the record and the log for a session that has no sandbox
 *
 * The *saver* runs on a pool thread beside the session's task, so that neither a long command nor a
 * transfer delays a save. A `struct save` gives its holder the session's log and record. The saver
 * has one while it runs, and the task gets one from saver_hold. */
#pragma once

#include "worker/session/job_run.h"
#include "worker/snapshot/log.h"

/* The session's part of the store. It belongs to the holder of the save, but for the atomics. */
struct storage {
    struct snapshot_log log;
    bool is_log_open;
    bool needs_seal;            /* an earlier owner may still be committing */
    char same_as[CAPTURE_SIZE]; /* a later capture with the head's files, or "" */

    struct {
        bool is_cached; /* the next four have been read from the store */
        struct store_version version;
        uint64_t log;
        uint32_t log_seq;
        json_object *checkpoint; /* of format 1, or NULL */
        int64_t purged_ms;

        _Atomic int64_t revision;
        _Atomic int64_t expires_ms;
        atomic_bool is_stale; /* the store has older values that matter */
    } record;

    _Atomic int64_t checkpoint_ms; /* the time of the saved state, since 1970; or 0 */
};

struct save {
    struct session *session;
    struct context *context;
    struct repo repo;
    const struct profile *profile;

    /* The session as the save began. The task's own saves read its present fields instead. */
    json_object *fields;
    struct sandbox *sandbox;   /* the saver's, or NULL */
    char *job;                 /* the id of the latest job that it is for, or NULL */
    json_object *earlier_rows; /* of the ledger, that no entry has */
    json_object *own_rows;     /* for the jobs that wait for it */
    json_object *running_rows;
    json_object *post_commit;
    bool must_commit; /* even if nothing has changed */
    bool may_replace; /* the head is in no result, and no job has made it */
    bool checks_quota;

    /* What has become of it. */
    bool has_committed;
    bool has_logged_jobs;      /* it has committed its rows */
    bool may_have_saved_files; /* it has tried to commit a capture */
    bool is_complete;          /* the head has all that the sandbox had */
    bool has_writers;
    bool must_keep_head; /* in the history, as a result names it */
    struct error err;

    /* Private to saver.c. */
    struct context own_context;
    enum { SAVE_FILES, SAVE_RECORD, SAVE_BY_TASK } kind;
    int64_t number;
    int64_t began_ms;
    size_t ledger_mark;
    int64_t change_count;
    int64_t unsaved_results;
};

/* Accessed only on the event loop thread. */
struct saver {
    struct save *current;  /* the saver's or the task's, or NULL */
    struct waiter *waiter; /* the task, until the saver's save has ended */
    struct save **wanted;  /* where that task wants its own, or NULL if it only waits */
    struct watch *timer;
    int64_t saves;   /* begun so far */
    int64_t commits; /* and those that may have saved files */

    /* The log's head. */
    bool is_known;         /* and it has the session's profile and choices */
    bool may_lack_results; /* the sandbox was adopted, and has not been saved since */
    bool must_keep_head;   /* in the history: a job has made it, or a result names it */
    struct snapshot_id id;
    struct snapshot_id previous_id;
    int64_t previous_expires_ms; /* since 1970 */
    char capture[CAPTURE_SIZE];  /* the guest's latest name for its files */
    char *left_out;              /* the first path that it lacks, or NULL */
    size_t ledger_mark;          /* the log has the ledger's entries up to this one */

    /* Results that were sent before their changes were saved. */
    int64_t unsaved_results;
    char *unsaved_job;
    bool must_commit; /* an entry has a part of the changes of one, but not its outcome */
    int64_t due_ms;

    char *failure; /* why the latest save failed or stalled, or NULL */
    int failures;  /* in a row */
    int64_t backoff_until_ms;
    bool has_new_fields; /* for Redis */
};

/* saver.c */
void saver_answer_jobs(struct session *session); /* loop; those that need wait no longer */
void saver_drive(struct session *session);       /* loop; starts the save that is due */
void saver_free(struct session *session);

/* Loop. The profile whose settings apply to saving. */
const struct profile *saver_profile(const struct session *session);

/* Task. Waits for the saver, and keeps it from starting until the save is released. */
struct save *saver_hold(struct session *session);
void saver_release(struct save **save);
#define AUTO_SAVE CLEANUP(saver_release)

/* Loop. Cancels the saver's save, and wakes `waiter`, unless that is NULL, once it has ended. */
void saver_cancel(struct session *session, struct waiter *waiter);

/* For the holder, after a capture: adds the jobs that have started since the save began. */
void saver_update_running(struct save *save);

/* Task. Makes the outcome of the task's job, as it is now, part of the next commit. */
void saver_add_task_job(struct save *save);

/* job_save.c: loop */

/* For a job that has ended. If false, its outcome says whether it is saved. */
bool job_must_wait_for_save(struct job_run *job);

bool job_awaits_save(const struct job_run *job);

void jobs_answer_saved(struct session *session);

/* Ends the waits for a save that has stalled. Returns when to call it again, or PLAN_NEVER. */
int64_t jobs_check_progress(struct session *session);

/* Adds the session's jobs to a save that begins, and tells them how it has ended. */
void jobs_join_save(struct save *save);
void jobs_list_running(struct save *save); /* anew */
void jobs_leave_save(const struct save *save);
json_object *job_ledger_row(struct job_run *job); /* a new array */

/* save.c: for the holder of the save */
bool save_open_log(struct save *save, struct error *err); /* only reads the store */

/* The same, and makes the log ready for a commit. */
bool save_prepare(struct save *save, struct error *err);

/* Makes the record name the log, which must precede any write to that. */
bool save_claim_log(struct save *save, struct error *err);

/* Commits what has changed of the session's skills, and of its files if there is a sandbox. */
bool save_changes(struct save *save, struct sandbox *sandbox, struct error *err);

/* Commits the files of `source`, with these skills. */
bool save_snapshot(struct save *save, const struct snapshot *source, json_object *skills,
                   struct error *err);

/* Commits the head again, without the pin on its image. */
bool save_unpin_image(struct save *save, struct error *err);

/* Commits the head again, with no history. Without a sandbox, it leaves out the files that hold
 * commands' output. */
bool save_purge(struct save *save, struct error *err);

json_object *save_fields(struct save *save); /* borrowed */

/* Whether a fork of the log's head would get the session's profile and choices. */
bool save_head_has_spec(struct save *save);

/* session_record.c: likewise. The record is changed by compare-and-swap, never under an older
 * fence.
 */
json_object *record_refresh(struct save *save, struct error *err); /* a new object */
bool record_save(struct save *save, struct error *err);
bool record_is_behind(const struct storage *storage); /* the log */
int64_t record_limit_expiry(const struct config *config, int64_t ends_ms, int64_t expires_ms);

/* resume.c: task. For a session without a sandbox: adopts what its record and log have that Redis
 * lacks, and tells Redis of the jobs that they show as done. */
bool session_resume(struct session *session, struct error *err);

/* snapshots.c: task */

/* Saves the session as it is, or as its sandbox left it if that has died. */
bool save_now(struct save *save, bool ends_processes, struct error *err);

/* Names the log's head in the outcome of the task's job. */
void session_report_head(const struct session *session);

bool session_update_record(struct session *session, struct error *err); /* if it is stale */
