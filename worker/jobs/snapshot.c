/* The snapshot job's operations that change something: save, restore, purge and delete. */
#include "worker/jobs/snapshot.h"

#include "lib/util/text.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/quota.h"
#include "worker/snapshot/repo.h"

bool snapshot_job_fail(struct error *err)
{
    if (err->code == ERROR_DAMAGED)
        err->code = ERROR_STORE_FAILED;
    return false;
}

static bool save_snapshot(struct job_run *job, struct error *err)
{
    const struct snapshot_save_job *spec = &job->spec.as.snapshot_save;
    if (!session_name_snapshot(job->session, spec->name, spec->replace, err))
        return snapshot_job_fail(err);
    if (spec->replace)
        quota_note_garbage(&job->context);
    return true;
}

static bool restore_snapshot(struct job_run *job, struct error *err)
{
    return session_restore(job->session, job->spec.as.snapshot_restore.snapshot, err) ||
           snapshot_job_fail(err);
}

static bool purge_history(struct job_run *job, struct error *err)
{
    return session_purge(job->session, err) || snapshot_job_fail(err);
}

static bool fail_delete_by_id(const struct repo *repo, const char *id, struct error *err)
{
    struct pack_id entry;
    AUTO_SNAPSHOT struct snapshot named = {0};
    AUTO_FREE char *name = NULL;
    if (snapshot_id_parse(id, &entry) && !names_find_id(&named, &name, repo, entry, err))
        return false;
    if (name)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"delete\" takes a name, not an id: this snapshot is named \"%s\"", name);
    return error_set(err, ERROR_INVALID_JOB,
                     "\"delete\" takes a name, not an id: to erase a session's unnamed snapshots, "
                     "use \"purge\"");
}

static bool delete_snapshot(struct job_run *job, struct error *err)
{
    const char *name = job->spec.as.snapshot_delete.snapshot;
    struct repo repo = context_repo(&job->context);
    if (text_starts(name, SNAPSHOT_ID_PREFIX))
        return fail_delete_by_id(&repo, name, err);
    if (!context_await_lease(&job->context, err))
        return false;
    if (!name_remove(&repo, name, err)) {
        if (err->code != ERROR_NOT_FOUND)
            return false;
        if (!job->was_interrupted) /* or the worker that had this job before has removed it */
            return name_fail_unknown(&repo, name, err);
    }
    quota_note_garbage(&job->context);
    return true;
}

const struct job_handler snapshot_save_handler = {.perform = save_snapshot};
const struct job_handler snapshot_restore_handler = {.perform = restore_snapshot,
                                                     .needs_no_profile = true};
const struct job_handler snapshot_purge_handler = {.perform = purge_history,
                                                   .needs_no_profile = true};
const struct job_handler snapshot_delete_handler = {.perform = delete_snapshot,
                                                    .needs_no_profile = true};
