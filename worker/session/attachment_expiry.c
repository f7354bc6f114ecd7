/* Removes a sandbox's unchanged attachments once attachment_retain_sec has passed. The worker
 * drives it, so that a result can say what was removed. */
#include "lib/util/clock.h"
#include "worker/session/private.h"

#define MAX_LISTED 10
#define MIN_INTERVAL_MS 200
#define RETRY_AFTER_DISCONNECT_MS 1000

/* File times are in whole seconds, and the guest rounds an attachment's age down. */
static int64_t retain_ms(const struct session *session)
{
    return (session->services->config->attachment_retain_sec + 1) * 1000;
}

void session_schedule_expiry(struct session *session)
{
    if (!session->expiry_due_ms)
        session->expiry_due_ms = clock_ms() + retain_ms(session);
}

bool expiry_is_due(const struct session *session)
{
    return session->expiry_due_ms && clock_ms() >= session->expiry_due_ms;
}

static void add_notice(struct session *session, int64_t count, const json_object *paths)
{
    size_t listed = MIN(js_len(paths), MAX_LISTED);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < listed; i++)
        buf_printf(&list, "%s\"%.400s\"", i ? ", " : "", js_str_at(paths, i));
    if (count > (int64_t)listed)
        buf_printf(&list, " and %lld more", (long long)count - (long long)listed);
    AUTO_BUF struct buf text = {0};
    utf8_scrub(&text, buf_bytes(&list));
    pending_add_notice(session,
                       "attachments expired after %lld s (attachment_retain_sec) and were removed: "
                       "%s. Files that were written or changed in the sandbox are kept",
                       (long long)session->services->config->attachment_retain_sec,
                       buf_text(&text));
}

/* Redis has the notice before anything is removed, so no disconnect or takeover can lose it. */
static bool expire(struct session *session, struct error *err)
{
    struct context *context = session->task.context;
    AUTO_JS json_object *reply = guest_call(context, session->sandbox, GUEST_REQUEST(expire), err);
    if (!reply)
        return false;
    struct expire_reply expired = expire_reply_read(reply);
    if (expired.count > 0)
        add_notice(session, expired.count, expired.paths);
    if (expired.count > 0 || expired.turns > 0) {
        session_mark_unsaved(session);
        if (!fields_store(session, err))
            return false;
        AUTO_JS json_object *removed = guest_call(
            context, session->sandbox, GUEST_REQUEST(expire, .remove_before = expired.before), err);
        if (!removed)
            return false;
    }
    int64_t next_ms = MIN(MAX(expired.next_ms, MIN_INTERVAL_MS), retain_ms(session));
    session->expiry_due_ms = expired.next_ms >= 0 ? clock_ms() + next_ms : 0;
    return true;
}

void expiry_run(struct session *session)
{
    struct error err;
    if (expire(session, &err) || err.code == ERROR_CANCELLED)
        return;
    log_warning("removing expired attachments: %s", err.message);
    int64_t pause_ms = err.code == ERROR_CHANNEL_LOST ? 0 : retain_ms(session) / 24;
    session->expiry_due_ms = clock_ms() + MAX(pause_ms, RETRY_AFTER_DISCONNECT_MS);
}
