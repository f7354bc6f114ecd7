/* What a session has chosen with `configure`: changing it, and showing it. */
#include "worker/session/private.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/repo.h"

void session_choices_free(struct session_choices *choices)
{
    json_object_put(choices->spec);
    json_object_put(choices->env);
    json_object_put(choices->labels);
    json_object_put(choices->ports);
    *choices = (struct session_choices){0};
}

json_object *session_describe_spec(const struct session *session, const struct profile *profile)
{
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    return profile_describe(choices_apply(&derived, profile, session->choices.spec, NULL));
}

struct resources session_chosen_resources(const struct session *session,
                                          const struct profile *profile)
{
    const json_object *spec = session->choices.spec;
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    struct resources all = resources_of(choices_apply(&derived, profile, spec, NULL));
    return (struct resources){.millicpus = js_get(spec, "cpus") ? all.millicpus : 0,
                              .memory_mb = js_get(spec, "memory_mb") ? all.memory_mb : 0};
}

bool job_chooses_spec(const struct job_run *job)
{
    if (!job->spec.type || job->spec.type->kind != JOB_session_configure)
        return false;
    for (const char *const *name = choice_names; *name; name++)
        if (js_get(job->body, *name) || js_contains(job->spec.as.session_configure.reset, *name))
            return true;
    return false;
}

static bool check_enforcement(struct job_run *job, const struct backend_instance *instance,
                              struct error *err)
{
    const struct {
        const char *name;
        bool is_ignored;
    } limits[] = {{"cpus", instance->ignores.cpus},
                  {"memory_mb", instance->ignores.memory_mb},
                  {"pids", instance->ignores.pids},
                  {"workspace_mb", instance->ignores.workspace_mb}};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (!limits[i].is_ignored || !js_get(job->body, limits[i].name))
            continue;
        if (job->config->require_limits)
            return error_set(err, ERROR_INVALID_JOB,
                             "profile %s cannot enforce \"%s\", and require_limits is set",
                             instance->profile->name, limits[i].name);
        job_warn(job, "profile %s does not enforce %s", instance->profile->name, limits[i].name);
    }
    return true;
}

static bool check_retention(const struct job_run *job, const struct profile *profile,
                            struct error *err)
{
    return (double)job->spec.as.session_configure.paused_retain_sec <= profile->retain_sec ||
           error_set(err, ERROR_INVALID_JOB,
                     "\"paused_retain_sec\" is over the %.0f s for which profile %s keeps a "
                     "session (retain_sec)",
                     profile->retain_sec, profile->name);
}

/* Replaces *env for `env_from`. A session's record has its variables once they are set. */
static bool copy_env(struct job_run *job, json_object **env, struct error *err)
{
    const struct session_configure_job *given = &job->spec.as.session_configure;
    if (!given->env_from)
        return true;
    if (given->env)
        return error_set(err, ERROR_INVALID_JOB, "give only one of \"env\" and \"env_from\"");
    struct repo repo = context_repo(&job->context);
    AUTO_JS json_object *record = history_read_record(&repo, given->env_from, err);
    if (!record)
        return false;
    struct lasting_fields fields = lasting_fields_read(session_record_read(record).fields);
    if (!fields.profile || !*fields.profile)
        return error_set(err, ERROR_NOT_FOUND, "the session of \"env_from\" does not exist");
    if (!job_may_use_profile(job, fields.profile, "the session of \"env_from\"", err))
        return false;
    js_replace(env, fields.env && *fields.env ? js_parse(bytes_of(fields.env)) : NULL);
    return true;
}

/* A new copy of the value that the job leaves the map `name` with, or NULL. */
static json_object *next_map(const struct job_run *job, const char *name, json_object *present)
{
    json_object *given = js_get(job->body, name);
    bool is_reset = js_contains(job->spec.as.session_configure.reset, name);
    return js_copy(given || is_reset ? given : present);
}

static struct session_choices next_choices(const struct job_run *job)
{
    const struct session_configure_job *given = &job->spec.as.session_configure;
    const struct session_choices *present = &job->session->choices;
    struct session_choices next = {.spec = present->spec ? js_copy(present->spec)
                                                         : json_object_new_object(),
                                   .env = next_map(job, "env", present->env),
                                   .labels = next_map(job, "labels", present->labels),
                                   .ports = js_copy(present->ports),
                                   .lifetime = lifetime_configured(present->lifetime, job)};
    choices_update(next.spec, job->body, given->reset);
    return next;
}

/* It ends now rather than at the next job, so that no process keeps a wider network or limit. */
static bool end_outdated_sandbox(struct session *session, const struct profile *profile,
                                 const json_object *spec, struct error *err)
{
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    struct digest signature = spec_signature(choices_apply(&derived, profile, spec, NULL));
    return !session->sandbox || text_equal(signature.text, session->sandbox->signature.text) ||
           session_hibernate(session, err);
}

/* For a session that has its new choices. */
static bool unpin_if_asked(struct job_run *job, const struct profile *profile, struct error *err)
{
    const struct session_configure_job *given = &job->spec.as.session_configure;
    if (js_contains(given->reset, "image"))
        return session_unpin_image(job->session, NULL, err);
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    const char *image = choices_apply(&derived, profile, job->session->choices.spec, NULL)->image;
    return !given->image || session_unpin_image(job->session, image, err);
}

void session_note_choices(struct session *session)
{
    session->storage.record.is_stale = true;
    session->is_dirty = true;
    session_refresh_view(session, false); /* for a save that begins meanwhile */
}

static void swap_choices(struct session *session, struct session_choices *other)
{
    struct session_choices present = session->choices;
    session->choices = *other;
    *other = present;
    session_note_choices(session);
}

bool session_configure(struct session *session, struct error *err)
{
    struct job_run *job = session->task.job;
    const struct backend_instance *instance =
        instances_of_profile(&session->services->instances, session->profile);
    if (!choices_check(instance->profile, job->body, err) ||
        !check_enforcement(job, instance, err) || !check_retention(job, instance->profile, err))
        return false;
    CLEANUP(session_choices_free) struct session_choices other = next_choices(job);
    if (!copy_env(job, &other.env, err))
        return false;
    bool chooses_spec = job_chooses_spec(job);
    if (chooses_spec && !end_outdated_sandbox(session, instance->profile, other.spec, err))
        return error_prefix(err,
                            "the session keeps its choices, as its sandbox cannot be replaced");
    swap_choices(session, &other);
    if (!session_update_record(session, err) || !unpin_if_asked(job, instance->profile, err)) {
        swap_choices(session, &other);
        return false;
    }
    /* Its latest snapshot must have the spec, for its forks. A new session's first save adds it. */
    job->changed_state |=
        chooses_spec && (session->workspace != WORKSPACE_NONE || session->storage.checkpoint_ms);
    return true;
}
