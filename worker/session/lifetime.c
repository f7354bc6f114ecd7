/* Whether a session exists, when its lifetime ends, and pausing it. A paused session has no sandbox
 * and no deadline. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "lib/util/clock.h"
#include "worker/session/private.h"

#define MAX_TTL_SEC 3153600000.0
#define DEADLINE_MARK "deadline-" /* see coord/lua/lib/ending.lua */

int64_t lifetime_closes_ms(const struct lifetime *lifetime)
{
    return lifetime->pauses_at_end ? 0 : lifetime->ends_ms;
}

bool lifetime_has_ended(const struct lifetime *lifetime)
{
    return lifetime->ends_ms && lifetime->ends_ms <= clock_wall_ms();
}

bool lifetime_has_paused_retention(const struct lifetime *lifetime)
{
    return lifetime->is_paused && lifetime->paused_retain_sec;
}

int64_t lifetime_retain_ms(const struct session *session)
{
    const struct lifetime *lifetime = &session->choices.lifetime;
    return lifetime_has_paused_retention(lifetime)
               ? MIN(session->retain_ms, lifetime->paused_retain_sec * 1000)
               : session->retain_ms;
}

int64_t session_retained_until_ms(const struct session *session)
{
    return lifetime_has_paused_retention(&session->choices.lifetime)
               ? session->storage.record.expires_ms
               : 0;
}

static void set_ttl(struct lifetime *lifetime, int64_t ttl_ms)
{
    lifetime->ttl_ms = ttl_ms;
    lifetime->ends_ms = ttl_ms && !lifetime->is_paused ? clock_wall_ms() + ttl_ms : 0;
}

static int64_t ms_of(double seconds)
{
    return (int64_t)ceil(fmin(seconds, MAX_TTL_SEC) * 1000);
}

/* A minimum gives no lifetime to a session that has none, as that would shorten it. */
static void apply_ttl(struct lifetime *lifetime, double ttl_sec, double min_ttl_sec)
{
    if (ttl_sec > 0)
        set_ttl(lifetime, ms_of(ttl_sec));
    int64_t left_ms = lifetime->ends_ms ? lifetime->ends_ms - clock_wall_ms() : lifetime->ttl_ms;
    if (min_ttl_sec > 0 && (lifetime->ends_ms || lifetime->ttl_ms) && ms_of(min_ttl_sec) > left_ms)
        set_ttl(lifetime, ms_of(min_ttl_sec));
}

struct lifetime lifetime_configured(struct lifetime lifetime, const struct job_run *configure)
{
    const struct session_configure_job *given = &configure->spec.as.session_configure;
    if (js_contains(given->reset, "ttl_sec"))
        set_ttl(&lifetime, 0);
    apply_ttl(&lifetime, given->ttl_sec, given->min_ttl_sec);
    if (given->on_ttl || js_contains(given->reset, "on_ttl"))
        lifetime.pauses_at_end = text_equal(given->on_ttl, "pause");
    if (js_get(configure->body, "auto_resume") || js_contains(given->reset, "auto_resume"))
        lifetime.auto_resume = given->auto_resume;
    if (given->paused_retain_sec || js_contains(given->reset, "paused_retain_sec"))
        lifetime.paused_retain_sec = given->paused_retain_sec;
    return lifetime;
}

static bool store_lifetime(struct session *session, struct lifetime next, struct error *err)
{
    struct lifetime earlier = session->choices.lifetime;
    if (next.is_paused != earlier.is_paused)
        snprintf(next.switched_by, JOB_NAME_SIZE, "%s", session->task.job->name);
    session->choices.lifetime = next;
    session_note_choices(session);
    if (session_update_record(session, err))
        return true;
    session->choices.lifetime = earlier;
    session_note_choices(session);
    return false;
}

bool session_was_paused(const struct session *session)
{
    const struct lifetime *lifetime = &session->choices.lifetime;
    return lifetime->is_paused != text_equal(lifetime->switched_by, session->task.job->name);
}

bool session_pause(struct session *session, struct error *err)
{
    assert(!session->sandbox);
    struct lifetime next = session->choices.lifetime;
    if (next.is_paused)
        return true;
    next.is_paused = true;
    next.ends_ms = 0;
    return store_lifetime(session, next, err);
}

bool session_unpause(struct session *session, double ttl_sec, double min_ttl_sec, struct error *err)
{
    struct lifetime next = session->choices.lifetime;
    if (next.is_paused) {
        next.is_paused = false;
        set_ttl(&next, next.ttl_ms && min_ttl_sec > 0 ? ms_of(min_ttl_sec) : next.ttl_ms);
    }
    apply_ttl(&next, ttl_sec, min_ttl_sec);
    const struct lifetime *present = &session->choices.lifetime;
    return (!present->is_paused && next.ends_ms == present->ends_ms) ||
           store_lifetime(session, next, err);
}

static bool is_for_deadline(const struct job_run *job)
{
    return text_starts(job->first, DEADLINE_MARK) && !strchr(job->first, ':'); /* as Kafka's have */
}

bool job_is_for_old_deadline(const struct job_run *job)
{
    const struct lifetime *lifetime = &job->session->choices.lifetime;
    return is_for_deadline(job) &&
           (strtoll(job->first + strlen(DEADLINE_MARK), NULL, 10) != lifetime->ends_ms ||
            job_is_kind(job, JOB_session_pause) != lifetime->pauses_at_end);
}

/* Redis queues a job at a session's deadline, but it may have lost a session that was hibernated.
 */
bool lifetime_end_if_overdue(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    const struct lifetime *lifetime = &session->choices.lifetime;
    if (session->sandbox || !lifetime_has_ended(lifetime))
        return true;
    if (job_is_kind(job, JOB_session_close) &&
        (!job->spec.common.must_exist || lifetime->pauses_at_end))
        return true;
    if (!lifetime->pauses_at_end)
        return session_close(session, err);
    if (!session_pause(session, err))
        return false;
    *session->choices.lifetime.switched_by = '\0'; /* the deadline has paused it, not the job */
    return true;
}

/* coord/lua/lib/sessions.lua decides in the same way. */
static bool is_in_use(const struct session *session)
{
    const struct session_choices *choices = &session->choices;
    const struct lifetime *lifetime = &choices->lifetime;
    if (!session->sandbox && lifetime_has_ended(lifetime) && !lifetime->pauses_at_end)
        return false;
    return session->workspace != WORKSPACE_NONE || js_len(session->skills.active) ||
           js_len(choices->spec) || js_len(choices->env) || js_len(choices->labels) ||
           js_len(choices->ports) || lifetime->ends_ms || lifetime->is_paused ||
           lifetime->pauses_at_end || lifetime->auto_resume || lifetime->paused_retain_sec;
}

/* A `close` that an earlier worker has done is not refused for its own effect. */
bool lifetime_check_exists(const struct job_run *job, struct error *err)
{
    return !job->spec.common.must_exist || job->session->is_pseudo || is_in_use(job->session) ||
           (job->was_interrupted && job_is_kind(job, JOB_session_close) &&
            job->session->storage.record.purged_ms >= strtoll(job->admitted, NULL, 10) / 1000) ||
           error_set(err, ERROR_SESSION_NOT_FOUND,
                     "the session does not exist, and the job has \"must_exist\": it is new, "
                     "closed or expired");
}

bool lifetime_check_unpaused(const struct session *session, struct error *err)
{
    const struct lifetime *lifetime = &session->choices.lifetime;
    return !lifetime->is_paused || lifetime->auto_resume ||
           error_set(err, ERROR_SESSION_PAUSED,
                     "the session is paused: resume it, then send the job under a new id");
}
