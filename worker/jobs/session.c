/* The session job. */
#include "worker/session/job_run.h"

#define MAX_LABELS_BYTES (8 * KIB)
#define MAX_ENV_BYTES (32 * KIB)

static void describe_choices(struct job_run *job, json_object *info)
{
    struct session_info session = session_info(job->session);
    const char *named = job->spec.common.profile;
    const struct profile *profile = config_profile(job->config, named ? named : session.profile);
    AUTO_JS json_object *spec = profile ? session_describe_spec(job->session, profile) : NULL;
    JS_EACH (member, spec)
        js_copy_member(info, spec, member.key);
    char ends_at[TIMESTAMP_SIZE];
    if (js_len(session.choices->labels))
        js_set(info, "labels", js_copy(session.choices->labels));
    const struct lifetime *lifetime = &session.choices->lifetime;
    if (lifetime->ends_ms)
        js_set_str(info, "ends_at", timestamp_format(ends_at, lifetime->ends_ms));
    js_set_str(info, "on_ttl", lifetime->pauses_at_end ? "pause" : "close");
    js_set_bool(info, "auto_resume", lifetime->auto_resume);
    js_set_bool(info, "paused", lifetime->is_paused);
    if (lifetime->paused_retain_sec)
        js_set_int(info, "paused_retain_sec", lifetime->paused_retain_sec);
    int64_t retained_ms = session_retained_until_ms(job->session);
    if (retained_ms)
        js_set_str(info, "retained_until", timestamp_format(ends_at, retained_ms));
}

/* Redis answers by itself for a session that it can describe. */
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
    describe_choices(job, info);
    js_set(job->outcome, "session_info", info);
    return true;
}

static bool take_checkpoint(struct job_run *job, struct error *err)
{
    return session_checkpoint(job->session, err) && session_report_checkpoint(job->session, err);
}

static void report_lost_processes(struct job_run *job)
{
    json_object *lost = session_info(job->session).processes_lost;
    if (lost)
        js_set(job->outcome, "processes_lost", js_copy(lost));
}

static bool hibernate(struct job_run *job, struct error *err)
{
    if (!session_hibernate(job->session, err))
        return false;
    report_lost_processes(job);
    return session_report_checkpoint(job->session, err);
}

/* It is paused even if its files are not all saved, and its next job reports what they lack. */
static bool pause_session(struct job_run *job, struct error *err)
{
    bool was_paused = session_was_paused(job->session);
    if (!session_hibernate(job->session, err))
        return false;
    report_lost_processes(job);
    struct session_info session = session_info(job->session);
    if (session.has_lost_changes)
        job_warn(job, "the sandbox had died, so the session lacks what no result had reported");
    else if (session.has_workspace && !session_report_checkpoint(job->session, err))
        return false;
    if (!session_pause(job->session, err))
        return false;
    js_set_bool(job->outcome, "ok", true);
    js_set_bool(job->outcome, "was_paused", was_paused);
    return status(job, err);
}

static bool resume(struct job_run *job, struct error *err)
{
    const struct session_resume_job *spec = &job->spec.as.session_resume;
    bool was_paused = session_was_paused(job->session);
    if (!session_unpause(job->session, spec->ttl_sec, spec->min_ttl_sec, err))
        return false;
    js_set_bool(job->outcome, "was_paused", was_paused);
    return status(job, err);
}

static bool measure(struct job_run *job, struct error *err)
{
    json_object *samples = session_sample(job->session, err);
    if (samples)
        js_set(job->outcome, "samples", samples);
    return samples;
}

static bool check_size(const char *name, json_object *map, int64_t max_bytes, struct error *err)
{
    return !map || (int64_t)js_size(map) <= max_bytes ||
           error_set(err, ERROR_TOO_LARGE,
                     "field \"%s\" is %zu bytes of JSON, and the limit is %lld", name, js_size(map),
                     (long long)max_bytes);
}

static bool configure(struct job_run *job, struct error *err)
{
    const struct session_configure_job *spec = &job->spec.as.session_configure;
    if (!check_size("env", spec->env, MAX_ENV_BYTES, err) ||
        !check_size("labels", spec->labels, MAX_LABELS_BYTES, err) ||
        !session_configure(job->session, err))
        return false;
    if (!session_info(job->session).sandbox)
        report_lost_processes(job);
    return status(job, err);
}

static bool close_session(struct job_run *job, struct error *err)
{
    return session_close(job->session, err);
}

const struct job_handler session_status_handler = {.perform = status, .needs_no_profile = true};
const struct job_handler session_configure_handler = {.perform = configure};
const struct job_handler session_checkpoint_handler = {.perform = take_checkpoint,
                                                       .needs_no_profile = true};
const struct job_handler session_hibernate_handler = {.perform = hibernate,
                                                      .needs_no_profile = true};
const struct job_handler session_close_handler = {.perform = close_session,
                                                  .needs_no_profile = true};
const struct job_handler session_pause_handler = {.perform = pause_session,
                                                  .needs_no_profile = true};
const struct job_handler session_resume_handler = {.perform = resume, .needs_no_profile = true};
const struct job_handler session_metrics_handler = {.perform = measure};
