/* The activate and deactivate jobs. */
#include "proto/paths.h"
#include "worker/jobs/skill.h"

static json_object *active_entry(const struct job_run *job, const char *skill)
{
    return js_get(session_info(job->session).skills->active, skill);
}

static void report_active(struct job_run *job)
{
    const struct skill_mounts *skills = session_info(job->session).skills;
    js_set(job->outcome, "active", js_sorted_keys(skills->active));
    js_set_str(job->outcome, "mount_signature", skills->active_signature.text);
}

/* A copy of the latest version's entry, or with `digest` also of the one that the session has. */
static json_object *choose_version(struct job_run *job, struct error *err)
{
    const struct activate_job *spec = &job->spec.as.activate;
    json_object *latest = skill_lookup(job, spec->skill, err);
    json_object *own = active_entry(job, spec->skill);
    if (!latest || !spec->digest || text_equal(spec->digest, skill_entry_read(latest).digest))
        return js_copy(latest);
    if (text_equal(spec->digest, skill_entry_read(own).digest))
        return js_copy(own);
    error_set(err, ERROR_SKILL_NOT_FOUND,
              "field \"digest\" is not that of skill %s, which is now %s: give that, or leave the "
              "field out",
              spec->skill, skill_entry_read(latest).digest);
    return NULL;
}

static bool activate(struct job_run *job, struct error *err)
{
    const char *skill = job->spec.as.activate.skill;
    AUTO_JS json_object *entry = choose_version(job, err);
    AUTO_JS json_object *before = js_copy(active_entry(job, skill));
    if (!entry || !skill_describe(job, skill, entry, err))
        return false;

    session_set_skill(job->session, skill, entry);
    session_invalidate_skill(job->session, skill);
    if (!session_prepare_sandbox(job->session, err)) {
        session_set_skill(job->session, skill, before);
        js_remove(job->outcome, "instructions");
        return false;
    }
    const json_object *staged = js_get(session_info(job->session).skills->staged, skill);
    js_setf(job->outcome, "mount_path", SKILLS_ROOT "/%s", skill);
    js_set_int(job->outcome, "staged_bytes", job->staged_bytes);
    js_set_bool(job->outcome, "modified", staged_skill_read(staged).modified);
    report_active(job);
    return true;
}

/* A skill that exists and is not active is no error, but an unknown name is. */
static bool deactivate(struct job_run *job, struct error *err)
{
    const char *skill = job->spec.as.deactivate.skill;
    bool was_active = active_entry(job, skill) || js_bool(job->outcome, "changed") ||
                      js_contains(js_get(job->outcome, "deactivated"), skill);
    if (!was_active && !skill_lookup(job, skill, err))
        return false;
    js_set_bool(job->outcome, "changed", was_active);
    session_set_skill(job->session, skill, NULL);
    if (!session_sync_sandbox(job->session, err))
        return false;
    report_active(job);
    return true;
}

const struct job_handler activate_handler = {.perform = activate};
const struct job_handler deactivate_handler = {.perform = deactivate};
