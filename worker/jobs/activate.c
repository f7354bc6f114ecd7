/* The activate and deactivate jobs. */
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/jobs/jobs.h"
#include "worker/session/reconcile.h"

static void report_active(struct work *work)
{
    js_set(work->outcome, "active", js_sorted_keys(work->session->active));
    js_set_str(work->outcome, "mount_signature", work->session->mount_signature.text);
}

/* The latest version, or with `digest` also the one that the session has. */
static json_object *choose_version(struct work *work, struct error *err)
{
    const char *skill = js_str(work->job, "skill");
    const char *digest = js_str(work->job, "digest");
    json_object *latest = skill_lookup(work, err);
    json_object *own = js_get(work->session->active, skill);
    if (!latest || !digest || text_equal(digest, js_str(latest, "digest")))
        return js_copy(latest);
    if (text_equal(digest, js_str(own, "digest")))
        return js_copy(own);
    error_set(err, ERROR_SKILL_NOT_FOUND,
              "field \"digest\" is not that of skill %s, which is now %s: give that, or leave the "
              "field out",
              skill, js_str(latest, "digest"));
    return NULL;
}

bool job_activate(struct work *work, struct error *err)
{
    struct session *session = work->session;
    const char *skill = js_str(work->job, "skill");
    AUTO_JS json_object *entry = choose_version(work, err);
    AUTO_JS json_object *before = js_copy(js_get(session->active, skill));
    if (!entry || !skill_describe(work, skill, entry, err))
        return false;

    converge_set_active(session, skill, entry);
    converge_doubt(session, skill);
    if (!converge_sandbox(work, err)) {
        converge_set_active(session, skill, before);
        js_remove(work->outcome, "instructions");
        return false;
    }
    js_setf(work->outcome, "mount_path", SKILLS_ROOT "/%s", skill);
    js_set_int(work->outcome, "staged_bytes", work->staged_bytes);
    js_copy_member(work->outcome, js_get(session->staged, skill), "modified");
    report_active(work);
    return true;
}

/* A skill that exists and is not active is no fault. A name that means nothing is. */
bool job_deactivate(struct work *work, struct error *err)
{
    const char *skill = js_str(work->job, "skill");
    bool was_active = js_get(work->session->active, skill) || js_bool(work->outcome, "changed") ||
                      js_contains(js_get(work->outcome, "deactivated"), skill);
    if (!was_active && !skill_lookup(work, err))
        return false;
    js_set_bool(work->outcome, "changed", was_active);
    converge_set_active(work->session, skill, NULL);
    if (!converge_sandbox_if_any(work, err))
        return false;
    report_active(work);
    return true;
}
