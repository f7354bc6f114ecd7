#include "worker/session/attachment_expiry.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/redis_fields.h"

#define MAX_LISTED 10
#define MIN_INTERVAL_MS 200
#define RETRY_AFTER_DISCONNECT_MS 1000

/* File times are in whole seconds, and the guest rounds an attachment's age down. */
static int64_t retain_ms(const struct session *session)
{
    return (session->worker->config->attachment_retain_sec + 1) * 1000;
}

void expiry_schedule_after_put(struct session *session)
{
    if (!session->expiry_due_ms)
        session->expiry_due_ms = clock_ms() + retain_ms(session);
}

void expiry_schedule_now(struct session *session)
{
    session->expiry_due_ms = clock_ms();
}

bool expiry_is_due(const struct session *session)
{
    return session->expiry_due_ms && clock_ms() >= session->expiry_due_ms;
}

static void add_notice(struct session *session, const json_object *expired)
{
    int64_t count = js_int(expired, "count", 0);
    const json_object *paths = js_get(expired, "paths");
    size_t listed = MIN(js_len(paths), MAX_LISTED);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < listed; i++)
        buf_printf(&list, "%s\"%.400s\"", i ? ", " : "", js_str_at(paths, i));
    if (count > (int64_t)listed)
        buf_printf(&list, " and %lld more", (long long)count - (long long)listed);
    AUTO_BUF struct buf text = {0};
    utf8_scrub(&text, buf_bytes(&list));
    session_add_notice(session,
                       "attachments expired after %lld s (attachment_retain_sec) and were removed: "
                       "%s. Files that were written or changed in the sandbox are kept",
                       (long long)session->worker->config->attachment_retain_sec, buf_text(&text));
}

/* Redis has the notice before anything is removed, so no disconnect or takeover can lose it. */
static bool expire(struct work *work, struct error *err)
{
    struct session *session = work->session;
    AUTO_JS json_object *request = request_new("expire");
    AUTO_JS json_object *expired = guest_ask(work, request, err);
    if (!expired)
        return false;
    if (js_int(expired, "count", 0) > 0)
        add_notice(session, expired);
    if (js_int(expired, "count", 0) > 0 || js_int(expired, "turns", 0) > 0) {
        work_use_sandbox(work);
        js_set_int(request, "remove_before", js_int(expired, "before", 0));
        AUTO_JS json_object *removed = NULL;
        if (!fields_store(work, err) || !(removed = guest_ask(work, request, err)))
            return false;
    }
    int64_t next_ms = MIN(MAX(js_int(expired, "next_ms", 0), MIN_INTERVAL_MS), retain_ms(session));
    session->expiry_due_ms = js_get(expired, "next_ms") ? clock_ms() + next_ms : 0;
    return true;
}

void expiry_run(struct work *work)
{
    struct error err;
    if (expire(work, &err) || err.code == ERROR_CANCELLED)
        return;
    log_warning("removing expired attachments: %s", err.message);
    int64_t pause_ms = err.code == ERROR_CHANNEL_LOST ? 0 : retain_ms(work->session) / 24;
    work->session->expiry_due_ms = clock_ms() + MAX(pause_ms, RETRY_AFTER_DISCONNECT_MS);
}
