/* The session job. */
#include "worker/session/job_run.h"

/* Redis answers by itself for a session that it knows. This one has at most a record. */
static bool status(struct job_run *job, struct error *err)
{
    (void)err;
    struct session_info session = session_info(job->session);
    json_object *info = json_object_new_object();
    js_set_str(info, "state",
               !session.has_workspace ? "new"
               : session.sandbox      ? "idle"
                                      : "hibernated");
    js_set_str(info, "profile", session.profile);
    if (*session.checkpoint_at)
        js_set_str(info, "checkpoint_at", session.checkpoint_at);
    js_set_int(info, "queued", 0);
    js_set(info, "active", js_sorted_keys(session.skills->active));
    js_set(job->outcome, "session_info", info);
    return true;
}

static bool take_checkpoint(struct job_run *job, struct error *err)
{
    return session_checkpoint(job->session, err) && session_report_checkpoint(job->session, err);
}

static bool hibernate(struct job_run *job, struct error *err)
{
    if (!session_hibernate(job->session, err))
        return false;
    json_object *lost = session_info(job->session).processes_lost;
    if (lost)
        js_set(job->outcome, "processes_lost", js_copy(lost));
    return session_report_checkpoint(job->session, err);
}

static bool close_session(struct job_run *job, struct error *err)
{
    return session_close(job->session, err);
}

const struct job_handler session_status_handler = {.perform = status, .needs_no_profile = true};
const struct job_handler session_checkpoint_handler = {.perform = take_checkpoint,
                                                       .needs_no_profile = true};
const struct job_handler session_hibernate_handler = {.perform = hibernate,
                                                      .needs_no_profile = true};
const struct job_handler session_close_handler = {.perform = close_session,
                                                  .needs_no_profile = true};
