/* Storing a session's fields in Redis, and loading a session from them. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/session/private.h"

static const char *const workspaces[] = {
    [WORKSPACE_NONE] = "", [WORKSPACE_LIVE] = "live", [WORKSPACE_SAVED] = "saved"};

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static const char *json_text(json_object *value)
{
    return js_len(value) ? js_text(value).data : "";
}

struct digits {
    char text[24];
};

static struct digits digits_of(int64_t value)
{
    struct digits digits;
    snprintf(digits.text, sizeof digits.text, "%.0lld", (long long)value); /* 0 has none */
    return digits;
}

/* For `status` and placement. A worker that does not serve the profile leaves them as they are. */
static void add_effective_spec(json_object *fields, const struct session *session)
{
    const json_object *choices = session->choices.spec;
    const struct profile *profile =
        js_len(choices) ? config_profile(session->services->config, session->profile) : NULL;
    if (js_len(choices) && !profile)
        return;
    AUTO_FREE char *description = profile ? description_format(profile, choices) : NULL;
    struct resources chosen =
        profile ? session_chosen_resources(session, profile) : (struct resources){0};
    js_set_str(fields, "description", or_empty(description));
    js_set_str(fields, "chosen_millicpus", digits_of(chosen.millicpus).text);
    js_set_str(fields, "chosen_memory_mb", digits_of(chosen.memory_mb).text);
}

json_object *fields_of(const struct session *session)
{
    const struct sandbox *sandbox = session->sandbox ? session->sandbox : &(struct sandbox){0};
    AUTO_FREE char *contexts = contexts_field(session->contexts);
    const struct session_choices *choices = &session->choices;
    const struct lifetime *lifetime = &choices->lifetime;
    char ends_at[TIMESTAMP_SIZE];
    char retained_until[TIMESTAMP_SIZE];
    int64_t retained_ms = session_retained_until_ms(session);
    json_object *fields = session_fields_write(&(struct session_fields){
        .profile = or_empty(session->profile),
        .workspace = workspaces[session->workspace],
        .skills = json_text(session->skills.active),
        .turns = json_text(session->turns),
        .news = json_text(session->pending),
        .retain_ms = digits_of(lifetime_retain_ms(session)).text,
        .contexts = contexts,
        .choices = json_text(choices->spec),
        .env = json_text(choices->env),
        .labels = json_text(choices->labels),
        .ports = json_text(choices->ports),
        .ends_ms = digits_of(lifetime->ends_ms).text,
        .ends_at = lifetime->ends_ms ? timestamp_format(ends_at, lifetime->ends_ms) : "",
        .ttl_ms = digits_of(lifetime->ttl_ms).text,
        .on_ttl = lifetime->pauses_at_end ? "pause" : "",
        .auto_resume = digits_of(lifetime->auto_resume).text,
        .paused = digits_of(lifetime->is_paused).text,
        .switched_by = lifetime->switched_by,
        .paused_retain_sec = digits_of(lifetime->paused_retain_sec).text,
        .last_pid = digits_of(session->last_pid).text,
        .retained_until = retained_ms ? timestamp_format(retained_until, retained_ms) : "",
        .sandbox = sandbox->name,
        .secret = sandbox->secret,
        .authority_seed = sandbox->authority_seed,
        .guest_instance = sandbox_has_workspace(sandbox) ? sandbox->guest_id : "",
        .reach = sandbox->instance ? sandbox->instance->reach : "",
        .spec_signature = sandbox->signature.text,
        .spec_profile = sandbox->profile,
        .spec_revision = digits_of(sandbox->revision).text,
        .mount_signature = session->skills.active_signature.text,
        .staged_signature = session->sandbox ? session->skills.staged_signature.text : "",
        .checkpoint_at = session_info(session).checkpoint_at,
        .staged = json_text(session->skills.staged),
        .post_commit = json_text(session->post_commit),
        .record = digits_of(session->storage.record.revision).text,
        .record_expires_ms = digits_of(session->storage.record.expires_ms).text,
        .reindexed = "",
        .expired = digits_of(session->had_expired).text,
    });
    add_effective_spec(fields, session);
    return fields;
}

struct update {
    struct session_update_args args;
    struct session_update_reply *reply;
};

static struct script_call *prepare_update(void *arg, struct held_job *jobs, size_t count)
{
    struct update *update = arg;
    update->args.jobs.items = jobs;
    update->args.jobs.count = count;
    return script_session_update_into(&update->args, update->reply);
}

static bool fail_too_large(const struct session *session, const struct session_update_reply *reply,
                           struct error *err)
{
    const struct profile *spec = session->sandbox->spec;
    return error_set(
        err, ERROR_NO_WORKER,
        "no worker is large enough for the session's cpus of %g and memory_mb of %lld: "
        "those of profile %s have at most %g and %lld (worker_cpus, worker_memory_mb). "
        "Configure the session with less, or start a larger worker",
        spec->cpus, (long long)spec->memory_mb, spec->name, (double)reply->max_millicpus / 1000,
        (long long)reply->max_memory_mb);
}

static bool store(struct session *session, bool needs_room, struct error *err)
{
    int64_t quota = config_quota(session->services->config, session->tenant).max_sandboxes;
    json_object *fields = fields_of(session);
    AUTO_REPLY struct session_update_reply reply = {0};
    struct update update = {{.session = session->key,
                             .fence = session->fence,
                             .max_sandboxes = quota,
                             .needs_room = needs_room,
                             .fields = fields},
                            &reply};
    session->is_dirty = true;
    enum script_verdict verdict =
        fenced_wait_with_jobs(session, prepare_update, &update, fields, err);
    if (verdict == SCRIPT_ERROR)
        return false;
    if (verdict == SCRIPT_FULL)
        return error_set(err, ERROR_ELSEWHERE, "this worker has no room for the sandbox");
    if (verdict == SCRIPT_NO_WORKER)
        return fail_too_large(session, &reply, err);
    if (verdict == SCRIPT_QUOTA)
        return error_set(
            err, ERROR_QUOTA_EXCEEDED,
            "the tenant has %lld sandboxes, which is all that it may (tenant_max_sandboxes): "
            "hibernate or close a session, then send the job under a new id",
            (long long)quota);
    session->is_dirty = false;
    return true;
}

bool fields_store(struct session *session, struct error *err)
{
    return store(session, false, err);
}

bool fields_store_new_sandbox(struct session *session, struct error *err)
{
    return store(session, true, err);
}

static void on_updated(void *arg, const struct session_update_reply *reply)
{
    (void)reply;
    struct session *session = arg;
    session->unanswered_updates--;
    session_wake(session);
}

static void send_update(struct session *session, json_object *fields)
{
    session->unanswered_updates++;
    struct session_update_args args = {
        .session = session->key, .fence = session->fence, .fields = fields};
    fenced_send(session, script_session_update(&args, on_updated, session), fields);
}

void fields_send(struct session *session)
{
    if (session->load != LOAD_DONE || !session->is_dirty)
        return;
    session->is_dirty = false;
    send_update(session, fields_of(session));
}

void fields_resend(struct session *session)
{
    send_update(session, json_object_get(session->stored));
}

void fields_send_contexts(struct session *session)
{
    AUTO_FREE char *contexts = contexts_field(session->contexts);
    json_object *fields = js_copy(session->stored);
    js_set_str(fields, "contexts", contexts);
    send_update(session, fields);
    if (session->view.fields)
        js_set_str(session->view.fields, "contexts", contexts);
    /* A task may be about to send fields that it had put together before. */
    session->saver.has_new_fields |= session->state != SESSION_IDLE;
    session->storage.record.is_stale = true;
}

static json_object *parse_or(const char *text, const char *fallback)
{
    json_object *value = js_parse(bytes_of(or_empty(text)));
    return value ? value : js_parse(bytes_of(fallback));
}

static int64_t number_of(const char *text)
{
    return strtoll(or_empty(text), NULL, 10);
}

static struct lifetime lifetime_of(const struct lasting_fields *fields)
{
    struct lifetime lifetime = {.ends_ms = number_of(fields->ends_ms),
                                .ttl_ms = number_of(fields->ttl_ms),
                                .paused_retain_sec = number_of(fields->paused_retain_sec),
                                .pauses_at_end = text_equal(fields->on_ttl, "pause"),
                                .auto_resume = number_of(fields->auto_resume),
                                .is_paused = number_of(fields->paused)};
    snprintf(lifetime.switched_by, JOB_NAME_SIZE, "%s", or_empty(fields->switched_by));
    return lifetime;
}

void fields_read_lasting(struct session *session, const json_object *object)
{
    struct lasting_fields fields = lasting_fields_read(object);
    session->workspace = WORKSPACE_NONE;
    for (enum workspace kind = 0; kind < COUNT_OF(workspaces); kind++)
        if (text_equal(fields.workspace, workspaces[kind]))
            session->workspace = kind;
    mem_set(&session->profile, *or_empty(fields.profile) ? fields.profile : NULL);
    mounts_reset_active(&session->skills, parse_or(fields.skills, "{}"));
    json_object_put(session->turns);
    session->turns = parse_or(fields.turns, "[]");
    json_object_put(session->pending);
    session->pending = parse_or(fields.news, "{}");
    session->retain_ms = number_of(fields.retain_ms);
    session->last_pid = number_of(fields.last_pid);
    contexts_read_field(session->contexts,
                        session->workspace == WORKSPACE_NONE ? NULL : or_empty(fields.contexts));
    session_choices_free(&session->choices);
    session->choices = (struct session_choices){.spec = parse_or(fields.choices, "{}"),
                                                .env = parse_or(fields.env, "{}"),
                                                .labels = parse_or(fields.labels, "{}"),
                                                .ports = parse_or(fields.ports, "{}"),
                                                .lifetime = lifetime_of(&fields)};
    session->is_dirty = true;
}

json_object *sessions_copy_record(const struct config *config, const struct session_record *record)
{
    struct lasting_fields lasting = lasting_fields_read(record->fields);
    struct lifetime lifetime = lifetime_of(&lasting);
    json_object *fields = lasting_fields_write(&lasting);
    char time[TIMESTAMP_SIZE];
    js_set_str(fields, "reindexed", "1");
    js_set_str(fields, "record_expires_ms", digits_of(record->expires_ms).text);
    if (lifetime.ends_ms)
        js_set_str(fields, "ends_at", timestamp_format(time, lifetime.ends_ms));
    if (lifetime_has_paused_retention(&lifetime))
        js_set_str(fields, "retained_until", timestamp_format(time, record->expires_ms));
    AUTO_JS json_object *choices = parse_or(lasting.choices, "{}");
    const struct profile *profile = config_profile(config, or_empty(lasting.profile));
    if (js_len(choices) && profile) {
        AUTO_FREE char *description = description_format(profile, choices);
        js_set_str(fields, "description", description);
    }
    return fields;
}

static void read_sandbox(struct session *session, const struct session_fields *fields)
{
    struct instances *instances = &session->services->instances;
    struct backend_instance *instance = instances_of_profile(instances, fields->spec_profile);
    if (!instance || !text_equal(instance->reach, fields->reach))
        instance = instances_in_reach(instances, fields->reach);
    if (!instance || !fields->guest_instance)
        return;

    struct sandbox *sandbox = session->sandbox = sandbox_new(session->services, instance);
    const struct profile *profile = config_profile(session->services->config, fields->spec_profile);
    sandbox_choose_spec(sandbox, profile ? profile : instance->profile, session->choices.spec,
                        NULL);
    snprintf(sandbox->name, sizeof sandbox->name, "%s", or_empty(fields->sandbox));
    snprintf(sandbox->secret, sizeof sandbox->secret, "%s", or_empty(fields->secret));
    if (fields->authority_seed && *fields->authority_seed)
        snprintf(sandbox->authority_seed, sizeof sandbox->authority_seed, "%s",
                 fields->authority_seed);
    snprintf(sandbox->guest_id, sizeof sandbox->guest_id, "%s", fields->guest_instance);
    snprintf(sandbox->profile, sizeof sandbox->profile, "%s", or_empty(fields->spec_profile));
    snprintf(sandbox->signature.text, sizeof sandbox->signature.text, "%s",
             or_empty(fields->spec_signature));
    sandbox->revision = number_of(fields->spec_revision);
    sandbox_set_state(sandbox, SANDBOX_READY);
    session->unsaved_ms = session->workspace == WORKSPACE_SAVED ? 0 : clock_ms();
    session->workspace = WORKSPACE_LIVE;
    session->post_commit = js_parse(bytes_of(or_empty(fields->post_commit)));
    session->expiry_due_ms = clock_ms(); /* its attachments may be of any age */
    AUTO_JS json_object *staged = parse_or(fields->staged, "{}");
    JS_EACH (skill, staged)
        session_invalidate_skill(session, skill.key);
}

struct loading {
    struct session *session;
    json_object *entries;
};

/* In the form of ledger.h. Redis stores no summary for a short outcome. */
static json_object *ledger_of(const struct session_load_reply *reply)
{
    json_object *ledger = json_object_new_array();
    for (size_t i = 0; i < reply->ledger.count; i++) {
        const struct ledger_row *row = &reply->ledger.items[i];
        AUTO_JS json_object *outcome = *row->summary ? NULL : js_parse(bytes_of(row->outcome));
        AUTO_JS json_object *summary = *row->summary ? NULL : outcome_summary(outcome);
        const char *parts[] = {[LEDGER_ID] = row->id,
                               [LEDGER_FINGERPRINT] = row->fingerprint,
                               [LEDGER_FIRST] = row->first,
                               [LEDGER_ENDED] = row->ended_ms,
                               [LEDGER_SUMMARY] = summary ? js_text(summary).data : row->summary,
                               [LEDGER_OUTCOME] = row->outcome};
        json_object_array_add(ledger, ledger_row_new(parts));
    }
    return ledger;
}

static void install(void *arg, struct waiter *waiter)
{
    struct loading *loading = arg;
    struct session *session = loading->session;
    ledger_read(&session->ledger, loading->entries);
    json_object_put(session->stored);
    session->stored = fields_of(session);
    session->saver.may_lack_results = session->unsaved_ms;
    session->saver.due_ms = session->unsaved_ms;
    waiter_wake(waiter);
}

static bool read_redis(struct session *session, struct error *err)
{
    struct session_load_args args = {.session = session->key, .fence = session->fence};
    AUTO_REPLY struct session_load_reply reply = {0};
    if (fenced_wait(session, script_session_load_into(&args, &reply), err) != SCRIPT_OK)
        return error_set(err, ERROR_SANDBOX_FAILED, "Redis did not give the session's fields");

    struct session_fields fields = session_fields_read(reply.fields);
    fields_read_lasting(session, fields.reindexed ? NULL : reply.fields);
    int64_t checkpoint_ms = 0;
    timestamp_parse(or_empty(fields.checkpoint_at), &checkpoint_ms);
    session->storage.checkpoint_ms = checkpoint_ms;
    session->storage.record.revision = number_of(fields.record);
    session->storage.record.expires_ms = fields.reindexed ? 0 : number_of(fields.record_expires_ms);
    session->had_expired = number_of(fields.expired);
    read_sandbox(session, &fields);
    AUTO_JS json_object *entries = ledger_of(&reply);
    loop_await(session->services->loop, install, &(struct loading){session, entries});
    session->load = LOAD_FIELDS_READ;
    return true;
}

/* From now on no earlier owner's record counts as newer, nor the workspace as saved. */
static bool adopt_sandbox(struct session *session, struct error *err)
{
    session->storage.record.revision = MAX(session->storage.record.revision, session->fence);
    session->storage.record.is_stale = true;
    session->storage.needs_seal = session->unsaved_ms;
    if (!fields_store(session, err))
        return false;
    CRASH_POINT("adopted");
    metrics_count_takeover(session->all->metrics);
    eviction_note_adoption(session);
    lifecycle_post_commit(session);
    return true;
}

bool fields_load(struct session *session, struct error *err)
{
    if (session->load == LOAD_NONE && !read_redis(session, err))
        return false;
    if (session->load == LOAD_FIELDS_READ && !session->is_pseudo &&
        !(lifecycle_reattach(session) ? adopt_sandbox(session, err) : session_resume(session, err)))
        return false;
    session->load = LOAD_DONE;
    return true;
}
