/* session->pending holds what later results must report, and is stored with the session:
 *
 * - `notices` are warnings for every result, up to and including the first of a run in the guest,
 *   since those are the results that a model sees.
 * - `warnings` and all other members, such as `sandbox_state`, go into the result of the next job
 *   that uses the sandbox. */
#include "worker/session/private.h"

#define MAX_NOTICES 16

void pending_add_notice(struct session *session, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = mem_vprintf(format, args);
    va_end(args);
    json_object *notices = js_array(session->pending, "notices");
    if (js_contains(notices, text))
        return;
    if (js_len(notices) >= MAX_NOTICES)
        json_object_array_del_idx(notices, 0, 1);
    js_push_str(notices, text);
    session->is_dirty = true;
}

/* A loss that no result has reported yet outweighs a later sandbox that lost nothing. */
void pending_set_sandbox_state(struct session *session, const char *state)
{
    const char *unreported = js_str(session->pending, "sandbox_state");
    bool is_loss = text_equal(unreported, "reset") || text_equal(unreported, "rolled_back");
    if (is_loss && text_equal(state, "restored"))
        return;
    js_set_str(session->pending, "sandbox_state", state);
    js_remove(session->pending, "checkpoint_at");
    if (text_equal(state, "rolled_back"))
        js_set_str(session->pending, "checkpoint_at", session_info(session).checkpoint_at);
}

void pending_add_damage(struct session *session, const char *cause)
{
    js_pushf(js_array(session->pending, "warnings"),
             "the session's latest snapshot is damaged, so it has gone back to the newest that is "
             "whole, and has lost changes that results had reported as saved: %s",
             cause);
    session->workspace = WORKSPACE_LIVE;
    session->storage.record.is_stale = true;
    session->is_dirty = true;
}

static void add_warnings(struct job_run *job, const json_object *warnings)
{
    for (size_t i = 0; i < js_len(warnings); i++)
        job_warn(job, "%s", js_str_at(warnings, i));
}

/* During a task it is the view's copy that loses the member, and a later result repeats it. */
static void consume(struct session *session, json_object *pending, const char *key)
{
    js_remove(pending, key);
    if (session->state == SESSION_IDLE)
        session->is_dirty = true;
}

void pending_report(struct job_run *job)
{
    struct session *session = job->session;
    struct session_view view = session_view(session);
    add_warnings(job, js_get(view.pending, "notices"));
    if (js_get(view.pending, "notices") && job->handler->compose && !job->context.cancelled)
        consume(session, view.pending, "notices");
    if (!job->used_sandbox || !view.sandbox)
        return;

    js_set_str(job->outcome, "sandbox_state", "reused");
    AUTO_JS json_object *refusals = proxy_take_denials(channel_proxy(view.sandbox->channel));
    add_warnings(job, refusals);
    JS_EACH (member, view.pending) {
        if (text_equal(member.key, "notices"))
            continue;
        if (text_equal(member.key, "warnings"))
            add_warnings(job, member.value);
        else
            js_copy_member(job->outcome, view.pending, member.key);
        consume(session, view.pending, member.key);
    }
}
