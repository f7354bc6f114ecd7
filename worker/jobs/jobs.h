/* The types of job that a worker does. Adding one is a file here and a row in jobs.c. */
#pragma once

#include "lib/store/blob.h"
#include "worker/session/private.h"

/* Runs as the session's task, after converge_session, and fills in work->outcome. It is run again
 * after CHANNEL_LOST. */
typedef bool job_fn(struct work *work, struct error *err);

/* For the jobs that go the way of exec.h: the type's own part of the request, and of the outcome.
 */
struct composer;
typedef bool compose_fn(struct composer *composer, struct error *err);
typedef void report_fn(struct work *work, const json_object *reply, struct bytes raw);

struct job_type {
    const char *type;
    const char *op; /* NULL for any */
    job_fn *perform;
    compose_fn *compose;
    report_fn *report;
    bool is_command; /* it has an exit code, and takes `retry` */
};

/* A job that this worker does not know gets a type that fails it. */
const struct job_type *job_type_of(const json_object *job);

job_fn exec_prepare, job_register, job_activate, job_deactivate;
job_fn job_skill_list, job_skill_get, job_skill_files, job_skill_read, job_skill_delete;
job_fn job_put, job_collect, job_purge;
job_fn job_status, job_checkpoint, job_hibernate, job_close;
compose_fn command_compose, file_compose, process_compose;
report_fn command_report, file_report, process_report;

struct shelf work_shelf(const struct work *work, const char *name);

/* Keeps a long list of files in the blob store too, as `result_blob`. A result may have to be cut
 * to fit its topic, and such a list cannot be asked for again. */
bool work_spare_outcome(struct work *work, struct error *err);

/* The catalog's entry for the job's `skill`, if the job may see it. Else SKILL_NOT_FOUND. */
json_object *skill_lookup(const struct work *work, struct error *err);

/* Sets `skill_info` and `instructions`. */
bool skill_describe(struct work *work, const char *skill, const json_object *entry,
                    struct error *err);

/* Turns a missing or damaged object of a skill into STORE_FAILED. Returns false. */
bool skill_blame_store(const char *skill, struct error *err);

/* Makes a turn's folders, and keeps what they hold. */
bool put_empty_turn(struct work *work, const char *turn, struct error *err);
