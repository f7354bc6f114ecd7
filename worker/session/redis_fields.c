#include "worker/session/redis_fields.h"

#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "worker/daemon/metrics.h"
#include "worker/session/attachment_expiry.h"
#include "worker/session/fenced.h"
#include "worker/session/lifecycle.h"
#include "worker/session/reconcile.h"
#include "worker/session/record.h"

static const char *const workspaces[] = {
    [WORKSPACE_NONE] = "", [WORKSPACE_LIVE] = "live", [WORKSPACE_SAVED] = "saved"};

static void set_json(json_object *fields, const char *name, json_object *value)
{
    js_set_str(fields, name, js_len(value) ? js_text(value).data : "");
}

static void set_number(json_object *fields, const char *name, int64_t value)
{
    js_setf(fields, name, "%.0lld", (long long)value); /* 0 has no digits */
}

json_object *fields_of(const struct session *session)
{
    const struct sandbox *sandbox = session->sandbox ? session->sandbox : &(struct sandbox){0};
    json_object *fields = json_object_new_object();
    js_set_str(fields, "sandbox", sandbox->name);
    js_set_str(fields, "secret", sandbox->secret);
    js_set_str(fields, "life", sandbox->is_ready ? sandbox->life : "");
    js_set_str(fields, "reach", sandbox->instance ? sandbox->instance->reach : "");
    js_set_str(fields, "spec_signature", sandbox->signature.text);
    js_set_str(fields, "spec_profile", sandbox->profile);
    set_number(fields, "spec_revision", sandbox->revision);

    js_set_str(fields, "profile", session->profile ? session->profile : "");
    js_set_str(fields, "workspace", workspaces[session->workspace]);
    js_set_str(fields, "mount_signature", session->mount_signature.text);
    js_set_str(fields, "staged_signature", session->sandbox ? session->staged_signature.text : "");
    js_set_str(fields, "checkpoint_at",
               session->record.checkpoint_at ? session->record.checkpoint_at : "");
    set_json(fields, "skills", session->active);
    set_json(fields, "staged", session->staged);
    set_json(fields, "turns", session->turns);
    set_json(fields, "news", session->news);
    set_json(fields, "tidying", session->tidying);
    set_number(fields, "record", session->record.revision);
    set_number(fields, "record_expires_ms", session->record.expires_ms);
    set_number(fields, "retain_ms", session->retain_ms);
    set_number(fields, "expired", session->had_expired);
    return fields;
}

bool fields_store(struct work *work, struct error *err)
{
    struct session *session = work->session;
    int64_t quota = config_quota(work->worker->config, session->tenant).max_sandboxes;
    json_object *fields = fields_of(session);
    struct command command = work_script(work, SCRIPT_SESSION);
    command_add_text(&command, work->sent_to);
    command_add_int(&command, work->earlier_runs);
    command_add_int(&command, quota);
    command_add(&command, js_text(fields));
    char verdict[VERDICT_SIZE];
    session->dirty =
        !fenced_ask(work, &command, fields, verdict, err) || text_equal(verdict, "quota");
    if (text_equal(verdict, "quota"))
        error_set(err, ERROR_QUOTA_EXCEEDED,
                  "the tenant has %lld sandboxes, which is all that it may (tenant_max_sandboxes): "
                  "hibernate or close a session, then send the job under a new id",
                  (long long)quota);
    return !session->dirty;
}

static void take_json(json_object **slot, const json_object *fields, const char *name,
                      const char *empty)
{
    json_object_put(*slot);
    *slot = js_parse(bytes_of(js_str_or(fields, name, "")));
    if (!*slot && empty)
        *slot = js_parse(bytes_of(empty));
}

static int64_t number_in(const json_object *fields, const char *name)
{
    return strtoll(js_str_or(fields, name, "0"), NULL, 10);
}

void fields_take_lasting(struct session *session, const json_object *fields)
{
    session->workspace = WORKSPACE_NONE;
    for (enum workspace kind = 0; kind < COUNT_OF(workspaces); kind++)
        if (text_equal(js_str(fields, "workspace"), workspaces[kind]))
            session->workspace = kind;
    const char *profile = js_str_or(fields, "profile", "");
    mem_set(&session->profile, *profile ? profile : NULL);
    take_json(&session->active, fields, "skills", "{}");
    take_json(&session->turns, fields, "turns", "[]");
    take_json(&session->news, fields, "news", "{}");
    session->retain_ms = number_in(fields, "retain_ms");
    converge_note_change(session);
}

static void take_sandbox(struct session *session, const json_object *fields)
{
    struct instances *instances = &session->worker->instances;
    const char *reach = js_str(fields, "reach");
    struct backend_instance *instance =
        instances_of_profile(instances, js_str(fields, "spec_profile"));
    if (!instance || !text_equal(instance->reach, reach))
        instance = instances_in_reach(instances, reach);
    if (!instance || !js_str(fields, "life"))
        return;

    struct sandbox *sandbox = session->sandbox = sandbox_new(session->worker, instance);
    snprintf(sandbox->name, sizeof sandbox->name, "%s", js_str_or(fields, "sandbox", ""));
    snprintf(sandbox->secret, sizeof sandbox->secret, "%s", js_str_or(fields, "secret", ""));
    snprintf(sandbox->life, sizeof sandbox->life, "%s", js_str(fields, "life"));
    snprintf(sandbox->profile, sizeof sandbox->profile, "%s",
             js_str_or(fields, "spec_profile", ""));
    snprintf(sandbox->signature.text, sizeof sandbox->signature.text, "%s",
             js_str_or(fields, "spec_signature", ""));
    sandbox->revision = number_in(fields, "spec_revision");
    sandbox->is_ready = true;
    session->unsaved_ms = session->workspace == WORKSPACE_SAVED ? 0 : clock_ms();
    session->workspace = WORKSPACE_LIVE;
    take_json(&session->tidying, fields, "tidying", NULL);
    take_json(&session->staged, fields, "staged", "{}");
    converge_doubt_all(session);
    expiry_schedule_now(session);
}

struct loading {
    struct session *session;
    struct buf fields;
    struct buf ledger;
    json_object *entries;
};

static void on_loaded(void *arg, const redisReply *reply)
{
    struct loading *loading = arg;
    buf_add_text(&loading->fields, reply_text(reply_at(reply, 0)));
    buf_add_text(&loading->ledger, reply_text(reply_at(reply, 1)));
}

static void add_briefs(json_object *ledger)
{
    for (size_t i = 0; i < js_len(ledger); i++) {
        json_object *entry = js_at(ledger, i);
        if (*js_str_at(entry, LEDGER_BRIEF))
            continue;
        AUTO_JS json_object *outcome = js_parse(bytes_of(js_str_at(entry, LEDGER_OUTCOME)));
        AUTO_JS json_object *brief = outcome_brief(outcome);
        json_object_array_put_idx(entry, LEDGER_BRIEF, json_object_new_string(js_text(brief).data));
    }
}

static void install(void *arg, struct waiter *waiter)
{
    struct loading *loading = arg;
    struct session *session = loading->session;
    ledger_read(&session->ledger, loading->entries);
    json_object_put(session->told);
    session->told = fields_of(session);
    waiter_wake(waiter);
}

static bool read_redis(struct work *work, struct error *err)
{
    struct session *session = work->session;
    struct loading loading = {session};
    struct command command = fenced_script(session, SCRIPT_SESSION_LOAD);
    fenced_await(work, &command, NULL, on_loaded, &loading);
    AUTO_JS json_object *fields = js_parse(buf_bytes(&loading.fields));
    AUTO_JS json_object *entries = loading.entries = js_parse(buf_bytes(&loading.ledger));
    buf_free(&loading.fields);
    buf_free(&loading.ledger);
    if (!fields)
        return error_set(err, ERROR_SANDBOX_FAILED, "Redis did not give the session's fields");

    fields_take_lasting(session, fields);
    mem_set(&session->record.checkpoint_at, js_str(fields, "checkpoint_at"));
    session->record.revision = number_in(fields, "record");
    session->record.expires_ms = number_in(fields, "record_expires_ms");
    session->had_expired = number_in(fields, "expired");
    take_sandbox(session, fields);
    add_briefs(entries);
    loop_await(work->worker->daemon.loop, install, &loading);
    return true;
}

/* From now on no earlier owner's record counts as newer, nor the workspace as saved. */
static bool adopt(struct work *work, struct error *err)
{
    struct session *session = work->session;
    session->record.revision = MAX(session->record.revision, session->fence);
    session->record.is_due = true;
    if (!fields_store(work, err))
        return false;
    CRASH_POINT("adopted");
    meter_count_takeover(work->worker->meter);
    upkeep_tidy(work);
    return true;
}

/* A record that exists, but that the session has not taken over, is past its expires_ms. */
static bool find_expired_record(struct session *session, struct error *err)
{
    if (!*session->record.version.text || session->record.revision)
        return true;
    AUTO_FREE char *key = record_key(session->key);
    struct store_version version;
    AUTO_JS json_object *record = record_read(session->worker->store, key, &version, err);
    session->had_expired |= *js_str_or(js_get(record, "fields"), "workspace", "") != '\0';
    return record;
}

static bool resume(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (!record_catch_up(work, err) || !find_expired_record(session, err))
        return false;
    if (session->had_expired && session->workspace == WORKSPACE_NONE)
        session_add_notice(
            session, "the session's files expired, as it was unused for longer than "
                     "retain_sec: it starts over with an empty workspace and no active skills");
    session->had_expired = false;
    return true;
}

bool fields_load(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (session->loaded)
        return true;
    if (!session->active && !read_redis(work, err))
        return false;
    session->loaded =
        session->is_pseudo || (upkeep_mend(work) ? adopt(work, err) : resume(work, err));
    return session->loaded;
}
