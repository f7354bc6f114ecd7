/* Kills and pauses a sandbox, and sets when that happens. */
#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"

#define PAUSE_REQUEST(F) F(BOOL, memory) F(BOOL, requireHealthyGuest)
#define TIMEOUT_REQUEST(F) F(INTEGER, timeout, .flags = FIELD_REQUIRED, .max = INT32_MAX)
MESSAGE(pause_request, PAUSE_REQUEST)
MESSAGE(timeout_request, TIMEOUT_REQUEST)
MESSAGE(retention_request, F_RETENTION)

static void close_session(struct e2b_call *call, json_object *status)
{
    if (!e2b_found(call, status))
        return;
    json_object *job = e2b_job(call, "session", "close");
    js_set_bool(job, "force", true);
    e2b_send(call, job, e2b_reply_done);
}

void e2b_kill(struct e2b_call *call)
{
    e2b_find(call, close_session);
}

static void refuse_paused(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_CONFLICT, "the sandbox is already paused");
}

static void on_paused(struct e2b_call *call, json_object *result)
{
    if (js_bool(result, "was_paused"))
        refuse_paused(call);
    else if (!e2b_error_of(result) && js_get(result, "saved") && !js_bool(result, "saved"))
        e2b_refuse(call, HTTP_INTERNAL_ERROR,
                   "the sandbox is paused, but not all its files are saved: %s",
                   js_str_at(js_get(result, "warnings"), 0));
    else
        e2b_reply_done(call, result);
}

static void pause_session(struct e2b_call *call, json_object *status)
{
    const json_object *info = e2b_found(call, status);
    if (!info)
        return;
    if (e2b_state_of(info) == E2B_PAUSED)
        refuse_paused(call);
    else
        e2b_send(call, e2b_job(call, "session", "pause"), on_paused);
}

void e2b_pause(struct e2b_call *call)
{
    if (e2b_check_body(call, pause_request_fields()))
        e2b_find(call, pause_session);
}

static void configure_ttl(struct e2b_call *call, json_object *status)
{
    if (!e2b_found_running(call, status))
        return;
    json_object *job = e2b_job(call, "session", "configure");
    e2b_job_set_ttl(job, "ttl_sec", timeout_request_read(call->body).timeout);
    e2b_send(call, job, e2b_reply_done);
}

void e2b_set_timeout(struct e2b_call *call)
{
    if (e2b_check_body(call, timeout_request_fields()))
        e2b_find(call, configure_ttl);
}

static void configure_retention(struct e2b_call *call, json_object *status)
{
    if (!e2b_found(call, status))
        return;
    int64_t seconds = retention_request_read(call->body).pausedRetentionSeconds;
    json_object *job = e2b_job(call, "session", "configure");
    if (seconds)
        js_set_int(job, "paused_retain_sec", seconds);
    else
        js_push_str(js_array(job, "reset"), "paused_retain_sec");
    e2b_send(call, job, e2b_reply_done);
}

void e2b_set_retention(struct e2b_call *call)
{
    if (e2b_check_body(call, retention_request_fields()))
        e2b_find(call, configure_retention);
}
