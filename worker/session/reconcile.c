#include "worker/session/reconcile.h"

#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/job.h"
#include "proto/signature.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/attachment_expiry.h"
#include "worker/session/lifecycle.h"

void converge_note_change(struct session *session)
{
    session->mount_signature = mount_signature(session->active);
    session->staged_signature = mount_signature(session->staged);
    session->dirty = true;
}

void converge_doubt(struct session *session, const char *skill)
{
    js_set(session->staged, skill, json_object_new_object());
    converge_note_change(session);
}

void converge_doubt_all(struct session *session)
{
    JS_EACH (skill, session->staged)
        js_set(session->staged, skill.key, json_object_new_object());
    converge_note_change(session);
}

void converge_set_active(struct session *session, const char *skill, json_object *entry)
{
    if (entry) {
        json_object *copy = js_copy(entry);
        js_remove(copy, "aliases"); /* the catalog's latest apply */
        js_set(session->active, skill, copy);
    } else {
        js_remove(session->active, skill);
    }
    session->record.is_due |= !session->sandbox && session->workspace != WORKSPACE_NONE;
    converge_note_change(session);
}

/* A skill that was deleted is lost to its sessions, even if its name has been registered since. */
static bool may_stay(const struct work *work, const char *skill, const json_object *entry)
{
    const json_object *latest = catalog_entry(work->catalog, skill);
    return work_sees(work, skill) && latest &&
           js_int(latest, "born", 0) == js_int(entry, "born", 0);
}

static bool has_other_profile(const struct work *work)
{
    const char *asked = js_str(work->job, "profile");
    return asked && !text_equal(asked, work->session->profile);
}

bool converge_is_settled(struct work *work)
{
    struct session *session = work->session;
    if (!work->catalog)
        work->catalog =
            catalog_cached(&work->worker->catalogs, session->tenant, work->catalog_revision);
    if (!work->catalog || !sandbox_is_up(session->sandbox) || !session->sandbox->is_vetted ||
        has_other_profile(work) || js_len(session->turns) || expiry_is_due(session))
        return false;
    JS_EACH (skill, session->active)
        if (!may_stay(work, skill.key, skill.value))
            return false;
    return text_equal(session->mount_signature.text, session->staged_signature.text);
}

static bool take_profile(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (!session->profile || has_other_profile(work)) {
        mem_set(&session->profile, js_str_or(work->job, "profile", DEFAULT_PROFILE));
        session->dirty = true;
        session->record.is_due |= session->workspace != WORKSPACE_NONE;
        if (session->sandbox)
            session->sandbox->is_vetted = false;
    }
    const struct profile *profile = config_profile(work->worker->config, session->profile);
    if (profile)
        session->retain_ms = (int64_t)(profile->retain_sec * 1000);
    return profile || text_equal(work->type->type, "session") ||
           error_set(err, ERROR_ELSEWHERE, "this worker does not serve profile %s",
                     session->profile);
}

bool converge_session(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (!session->is_pseudo && !take_profile(work, err))
        return false;
    if (!work->catalog)
        work->catalog =
            catalog_get(&work->worker->catalogs, session->tenant, work->catalog_revision, err);
    if (!work->catalog)
        return false;

    JS_EACH (skill, session->active)
        if (!may_stay(work, skill.key, skill.value)) {
            js_push_str(js_array(work->outcome, "deactivated"), skill.key);
            converge_set_active(session, skill.key, NULL);
        }
    return true;
}

static json_object *request_for(const char *op, const char *skill)
{
    json_object *request = request_new(op);
    js_set_str(request, "skill", skill);
    return request;
}

static void report_displaced(struct work *work, const char *skill, const json_object *reply)
{
    const char *path = js_str(reply, "displaced_path");
    if (!path)
        return;
    js_setf(work->outcome, "displaced_path", "%.1000s", path);
    work_warn(work, "the edited copy of skill %s was moved to %.1000s", skill, path);
}

/* The guest publishes a tree only after END, which a damaged package never gets. */
static bool send_package(struct work *work, const char *skill, const json_object *entry,
                         bool completing, struct error *err)
{
    AUTO_JS json_object *request = request_for("stage", skill);
    js_copy_member(request, entry, "digest");
    js_set_bool(request, "complete", completing);
    AUTO_BLOB struct blob_reader package = {0};
    AUTO_TRANSFER struct transfer transfer = {0};
    if (!blob_open(&package, work_shelf(work, SHELF_SKILLS), js_str(entry, "package"), err) ||
        !transfer_open(&transfer, work, request, bytes_of(""), err) ||
        !blob_copy(&package, transfer_sink(&transfer), err))
        return skill_blame_store(skill, err);

    struct tar_totals sent = {js_int(entry, "entries", 0), package.offset};
    json_object *reply = transfer_finish(&transfer, &sent, err);
    if (!reply)
        return error_prefix(err, "staging skill %s", skill);
    work->staged_bytes += sent.bytes;
    report_displaced(work, skill, reply);
    if (completing)
        work_warn(work, "%lld missing files of skill %s were brought back",
                  (long long)js_int(reply, "restored", 0), skill);
    return true;
}

static bool stage(struct work *work, const char *skill, struct error *err)
{
    struct session *session = work->session;
    json_object *entry = js_get(session->active, skill);
    AUTO_JS json_object *request = request_for("inspect", skill);
    js_copy_member(request, entry, "doc");
    AUTO_JS json_object *copy = NULL;
    if (!session->sandbox->is_new && !(copy = guest_ask(work, request, err)))
        return false;

    bool same =
        js_bool(copy, "present") && text_equal(js_str(copy, "digest"), js_str(entry, "digest"));
    converge_doubt(session, skill); /* in case what follows fails half-way */
    if (!(same && js_bool(copy, "complete")) && !send_package(work, skill, entry, same, err))
        return false;
    json_object *staged = js_get(session->staged, skill);
    js_copy_member(staged, entry, "digest");
    js_set_bool(staged, "modified", same && js_bool(copy, "modified"));
    converge_note_change(session);
    return true;
}

static bool unstage(struct work *work, const char *skill, struct error *err)
{
    AUTO_JS json_object *request = request_for("unstage", skill);
    AUTO_JS json_object *reply = guest_ask(work, request, err);
    if (!reply)
        return error_prefix(err, "removing skill %s", skill);
    report_displaced(work, skill, reply);
    js_remove(work->session->staged, skill);
    converge_note_change(work->session);
    return true;
}

static bool make_turns(struct work *work, struct error *err)
{
    json_object *turns = work->session->turns;
    while (js_len(turns)) {
        if (!put_empty_turn(work, js_str_at(turns, 0), err))
            return false;
        json_object_array_del_idx(turns, 0, 1);
        converge_note_change(work->session);
    }
    return true;
}

bool converge_sandbox(struct work *work, struct error *err)
{
    int64_t began_us = clock_us();
    bool done = upkeep_ensure(work, err) && make_turns(work, err);
    if (done && expiry_is_due(work->session))
        expiry_run(work);
    AUTO_JS json_object *add = NULL;
    AUTO_JS json_object *remove = NULL;
    mount_difference(work->session->active, work->session->staged, &add, &remove);
    for (size_t i = 0; done && i < js_len(remove); i++)
        done = unstage(work, js_str_at(remove, i), err);
    for (size_t i = 0; done && i < js_len(add); i++)
        done = stage(work, js_str_at(add, i), err);
    work->staged_us += clock_us() - began_us;
    return done;
}

bool converge_sandbox_if_any(struct work *work, struct error *err)
{
    return !upkeep_mend(work) || converge_sandbox(work, err);
}
