/* Giving a session up: to another worker with its sandbox, or hibernated, to no one. */
#include "lib/util/fault.h"
#include "worker/session/private.h"

static void drop(void *session, struct waiter *waiter)
{
    session_drop(session);
    waiter_wake(waiter);
}

/* `fields` is as the session_leave script takes it. */
static bool request_leave(struct session *session, const char *fields, char verdict[VERDICT_SIZE],
                          struct error *err)
{
    struct command command = fenced_task_script(session, SCRIPT_SESSION_LEAVE);
    command_add_text(&command, fields);
    command_add_text(&command, session->task.start_failed ? "retry" : "");
    if (!fenced_call(session, &command, NULL, verdict, err))
        return false;
    if (text_equal(verdict, "left")) {
        CRASH_POINT("left");
        loop_await(session->services->loop, drop, session);
    }
    return true;
}

bool handover_leave(struct session *session, struct error *err)
{
    if (!session_hibernate(session, err) ||
        (session->record.is_stale && !record_save(session, err)))
        return false;
    char verdict[VERDICT_SIZE];
    AUTO_JS json_object *fields = fields_of(session);
    return request_leave(session, js_text(fields).data, verdict, err);
}

bool handover_retry_elsewhere(struct session *session, struct error *err)
{
    const struct job_run *job = session->task.job;
    struct error ignored; /* the result must name the failure to start */
    if (job->context.cancelled || (session->record.is_stale && !record_save(session, &ignored)))
        return false;
    /* The next worker's result must report the skills that this attempt has deactivated. */
    js_copy_member(session->pending, job->outcome, "deactivated");
    AUTO_JS json_object *fields = fields_of(session);
    if (js_get(job->outcome, "deactivated"))
        js_remove(session->pending, "deactivated");

    char verdict[VERDICT_SIZE];
    request_leave(session, js_text(fields).data, verdict, &ignored);
    if (session->dropped)
        log_warning("the job goes to another worker: %s", err->message);
    else if (text_equal(verdict, "exhausted"))
        error_prefix(err, "other workers could not start a sandbox either (see their logs)");
    return session->dropped;
}

/* After a failure, Redis is told to ask another session for its capacity slot. */
bool handover_release(struct session *session, struct error *err)
{
    if (handover_leave(session, err))
        return true;
    char verdict[VERDICT_SIZE];
    struct error ignored;
    request_leave(session, "", verdict, &ignored);
    return false;
}

/* A session whose processes are working declines once, so that an idle one is asked first. */
bool handover_yield(struct session *session, bool is_working, struct error *err)
{
    char verdict[VERDICT_SIZE] = "";
    if (is_working && !request_leave(session, "working", verdict, err))
        return false;
    return text_equal(verdict, "stays") || handover_release(session, err);
}

void handover_abandon(struct session *session)
{
    char verdict[VERDICT_SIZE];
    struct error ignored;
    request_leave(session, "{}", verdict, &ignored);
}

/* The checkpoint is for a sandbox that turns out to end with this worker after all. */
static bool pass_sandbox_on(struct session *session, char verdict[VERDICT_SIZE], struct error *err)
{
    struct error failure;
    if (session->unsaved_ms && session->sandbox->instance->profile->checkpoint_sec > 0 &&
        !session_checkpoint(session, &failure))
        log_warning("handing the sandbox over with unsaved changes: %s", failure.message);
    AUTO_JS json_object *fields = fields_of(session);
    if (session->sandbox && !session->unsaved_ms)
        js_set_str(fields, "workspace", "saved");
    return !session->sandbox || request_leave(session, js_text(fields).data, verdict, err);
}

bool handover_drain(struct session *session, struct error *err)
{
    char verdict[VERDICT_SIZE] = "alone";
    if (session->sandbox && !pass_sandbox_on(session, verdict, err))
        return false;
    return !text_equal(verdict, "alone") || handover_release(session, err);
}
