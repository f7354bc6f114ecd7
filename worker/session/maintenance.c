#include "worker/session/maintenance.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/sandbox/activity.h"
#include "worker/session/attachment_expiry.h"
#include "worker/session/fenced.h"
#include "worker/session/lifecycle.h"
#include "worker/session/record.h"
#include "worker/session/redis_fields.h"
#include "worker/snapshot/checkpoint.h"

#define NEVER INT64_MAX

static bool tidy(struct work *work, struct error *err)
{
    (void)err;
    upkeep_tidy(work);
    CRASH_POINT("tidied");
    return true;
}

static bool mend(struct work *work, struct error *err)
{
    (void)err;
    upkeep_mend(work);
    return true;
}

static bool expire(struct work *work, struct error *err)
{
    (void)err;
    expiry_run(work);
    return true;
}

static bool save_record(struct work *work, struct error *err)
{
    return record_save(work, err) && fields_store(work, err);
}

static void drop(void *session, struct waiter *waiter)
{
    session_drop(session);
    waiter_wake(waiter);
}

/* `fields` is as the session_leave script takes it. */
static bool ask_to_leave(struct work *work, const char *fields, char verdict[VERDICT_SIZE],
                         struct error *err)
{
    struct command command = work_script(work, SCRIPT_SESSION_LEAVE);
    command_add_text(&command, fields);
    command_add_text(&command, work->start_failed ? "retry" : "");
    if (!fenced_ask(work, &command, NULL, verdict, err))
        return false;
    if (text_equal(verdict, "left")) {
        CRASH_POINT("left");
        loop_await(work->worker->daemon.loop, drop, work->session);
    }
    return true;
}

/* The checkpoint is for a sandbox that turns out to end with this worker after all. */
static bool hand_over(struct work *work, char verdict[VERDICT_SIZE], struct error *err)
{
    struct session *session = work->session;
    struct error failure;
    if (session->unsaved_ms && session->sandbox->instance->profile->checkpoint_sec > 0 &&
        !checkpoint_take(work, &failure))
        log_warning("handing the sandbox over with unsaved changes: %s", failure.message);
    AUTO_JS json_object *fields = fields_of(session);
    if (session->sandbox && !session->unsaved_ms)
        js_set_str(fields, "workspace", "saved");
    return !session->sandbox || ask_to_leave(work, js_text(fields).data, verdict, err);
}

bool chore_move_away(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (!checkpoint_hibernate(work, err) || (session->record.is_due && !record_save(work, err)))
        return false;
    char verdict[VERDICT_SIZE];
    AUTO_JS json_object *fields = fields_of(session);
    return ask_to_leave(work, js_text(fields).data, verdict, err);
}

bool chore_retry_elsewhere(struct work *work, struct error *err)
{
    struct session *session = work->session;
    struct error ignored; /* the failure to start is what the result must name */
    if (work->cancelled || (session->record.is_due && !record_save(work, &ignored)))
        return false;
    /* The next worker's result must tell of the skills that this attempt has deactivated. */
    js_copy_member(session->news, work->outcome, "deactivated");
    AUTO_JS json_object *fields = fields_of(session);
    if (js_get(work->outcome, "deactivated"))
        js_remove(session->news, "deactivated");

    char verdict[VERDICT_SIZE];
    ask_to_leave(work, js_text(fields).data, verdict, &ignored);
    if (session->dropped)
        log_warning("the job goes to another worker: %s", err->message);
    else if (text_equal(verdict, "exhausted"))
        error_prefix(err, "other workers could not start a sandbox either (see their logs)");
    return session->dropped;
}

static bool leave(struct work *work, struct error *err)
{
    if (chore_move_away(work, err))
        return true;
    char verdict[VERDICT_SIZE];
    struct error ignored;
    ask_to_leave(work, "", verdict, &ignored);
    return false;
}

/* The session's own profile if this worker serves it, else that of its sandbox. */
static const struct profile *profile_of(const struct session *session)
{
    if (!session->sandbox)
        return NULL;
    const struct profile *profile = config_profile(session->worker->config, session->profile);
    return profile ? profile : session->sandbox->instance->profile;
}

static bool hibernate_if_idle(struct work *work, struct error *err)
{
    struct session *session = work->session;
    const struct profile *profile = profile_of(session);
    enum activity activity = idle_check(work, profile->idle_sec);
    if (activity == ACTIVITY_NAMED_PROCESS)
        session->attended_ms = clock_ms();
    bool is_past_limit =
        (double)(clock_ms() - session->attended_ms) >= profile->max_background_sec * 1000;
    if (activity == ACTIVITY_BACKGROUND && is_past_limit)
        session_add_notice(
            session,
            "background processes were still working after %g s without a job "
            "(max_background_sec), and were killed: start long work as a named process",
            profile->max_background_sec);
    else
        work->shows_use = activity != ACTIVITY_NONE;
    return work->shows_use || leave(work, err);
}

/* A session whose processes are working declines once, so that one with none is asked first. */
static bool release_slot(struct work *work, struct error *err)
{
    double idle_sec = (double)(clock_ms() - work->session->attended_ms) / 1000;
    char verdict[VERDICT_SIZE] = "";
    if (idle_check(work, idle_sec) != ACTIVITY_NONE && !ask_to_leave(work, "working", verdict, err))
        return false;
    return text_equal(verdict, "stays") || leave(work, err);
}

/* One whose record cannot be read has nothing to save, and must not keep its place. */
static bool load(struct work *work, struct error *err)
{
    char verdict[VERDICT_SIZE];
    struct error ignored;
    if (fields_load(work, err))
        return true;
    if (!work->session->sandbox)
        ask_to_leave(work, "{}", verdict, &ignored);
    return false;
}

static bool drain(struct work *work, struct error *err)
{
    char verdict[VERDICT_SIZE] = "alone";
    if (work->session->sandbox && !hand_over(work, verdict, err))
        return false;
    return !text_equal(verdict, "alone") || leave(work, err);
}

static const struct chore loading = {"taking it over", load};
static const struct chore tidying = {"tidying up", tidy};
static const struct chore mending = {"attaching again", mend};
static const struct chore expiring = {"removing expired attachments", expire};
static const struct chore recording = {"recording it", save_record};
static const struct chore checkpointing = {"saving it", checkpoint_take, .packs = true,
                                           .gives_way = true};
static const struct chore overdue = {"saving it", checkpoint_take, .packs = true};
static const struct chore hibernating = {"hibernating it", release_slot, .packs = true,
                                         .answers_yield = true};
static const struct chore dozing = {"hibernating it", hibernate_if_idle, .packs = true};
static const struct chore leaving = {"giving it up", leave};
static const struct chore draining = {"giving it up", drain, .packs = true};

static int64_t after(int64_t since_ms, double seconds)
{
    return since_ms && seconds > 0 ? since_ms + (int64_t)(seconds * 1000) : NEVER;
}

/* The next chore that time will bring, and in *at_ms when. */
static const struct chore *plan(const struct session *session, int64_t *at_ms)
{
    const struct worker *worker = session->worker;
    const struct profile *profile = profile_of(session);
    int64_t overdue_ms = profile ? after(session->unsaved_ms, 2 * profile->checkpoint_sec) : NEVER;
    *at_ms = 0;
    if (session->next) { /* a session that is never idle still gets its checkpoints */
        *at_ms = overdue_ms;
        return &overdue;
    }
    if (!session->loaded)
        return &loading;
    if (worker->is_draining)
        return &draining;
    if (!profile) {
        *at_ms = session->is_pseudo && !session->was_closed
                     ? after(session->used_ms, (double)worker->config->remember_sec)
                     : 0;
        return &leaving;
    }
    if (!sandbox_is_up(session->sandbox))
        return &mending;
    if (session->must_yield)
        return &hibernating;
    if (session->record.is_due)
        return &recording;

    int64_t idle_ms = after(session->used_ms, profile->idle_sec);
    int64_t save_ms = after(session->unsaved_ms, profile->checkpoint_sec);
    *at_ms = MIN(idle_ms, save_ms);
    if (session->expiry_due_ms && session->expiry_due_ms < *at_ms) {
        *at_ms = session->expiry_due_ms;
        return &expiring;
    }
    return idle_ms <= save_ms ? &dozing : clock_ms() >= overdue_ms ? &overdue : &checkpointing;
}

const struct chore *chore_due(const struct session *session, int64_t *later_ms)
{
    if (session->loaded && session->tidying)
        return &tidying;
    int64_t at_ms;
    const struct chore *chore = plan(session, &at_ms);
    at_ms = MAX(at_ms, session->rest_until_ms);
    *later_ms = at_ms == NEVER ? -1 : at_ms - clock_ms();
    return at_ms != NEVER && *later_ms <= 0 ? chore : NULL;
}
