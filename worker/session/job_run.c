#include <stdio.h>
#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/result.h"
#include "worker/daemon/metrics.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/sandbox.h"
#include "worker/session/fenced.h"
#include "worker/session/redis_fields.h"

#define ENVELOPE_ROOM 1024
#define MAX_WARNINGS 100
#define LEASE_CHECK_MS 20
#define SHORT_OUTCOME 1024 /* Redis never drops one of up to this size */

struct work *work_new(struct session *session, int64_t seq, struct bytes body)
{
    struct work *work = mem_alloc(sizeof *work);
    work->worker = session->worker;
    work->session = session;
    work->seq = seq;
    work->job = js_parse(body);
    work->size = body.len;
    work->type = job_type_of(work->job);
    work->outcome = json_object_new_object();
    js_set_str(work->outcome, "status", "completed");
    js_set_bool(work->outcome, "ok", true);
    return work;
}

struct work *work_new_chore(struct session *session, const struct chore *chore)
{
    struct work *work = mem_alloc(sizeof *work);
    work->worker = session->worker;
    work->session = session;
    work->chore = chore;
    return work;
}

void work_free(struct work *work)
{
    if (!work)
        return;
    exec_free(work->exec);
    catalog_release(work->catalog);
    json_object_put(work->job);
    json_object_put(work->claim);
    free(work->name);
    free(work->traceparent);
    json_object_put(work->outcome);
    json_object_put(work->tidying);
    free(work);
}

struct log_subject work_subject(const struct work *work)
{
    const struct session *session = work->session;
    return (struct log_subject){session->tenant, session->key + strlen(session->tenant) + 1,
                                js_str(work->job, "id"), work->traceparent};
}

bool work_may_continue(const void *arg, struct error *err)
{
    const struct work *work = arg;
    return !(work->cancelled || work->session->dropped) ||
           error_set(err, ERROR_CANCELLED, "the job was cancelled");
}

bool work_holds_lease(const struct work *work, struct error *err)
{
    while (!work->session->dropped && !worker_has_lease(work->worker))
        clock_sleep_ms(LEASE_CHECK_MS);
    return !work->session->dropped || work_may_continue(work, err);
}

void work_use_sandbox(struct work *work)
{
    work->used_sandbox = true;
    if (!work->session->unsaved_ms)
        work->session->unsaved_ms = clock_ms();
}

bool work_sees(const struct work *work, const char *skill)
{
    json_object *visible = js_get(work->job, "visible");
    return !visible || js_contains(visible, skill);
}

void work_warn(struct work *work, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *warning = mem_vprintf(format, args);
    va_end(args);
    json_object *warnings = js_array(work->outcome, "warnings");
    if (js_len(warnings) < MAX_WARNINGS && !js_contains(warnings, warning))
        js_push_str(warnings, warning);
}

struct command work_script(const struct work *work, enum script script)
{
    struct command command = fenced_script(work->session, script);
    command_add_int(&command, work->seq);
    return command;
}

size_t work_result_room(const struct work *work)
{
    return (size_t)work->worker->config->max_result_bytes - ENVELOPE_ROOM;
}

static void set_ms(json_object *timings, const char *key, int64_t us)
{
    char text[32];
    double ms = (double)MAX(us, 0) / 1000;
    snprintf(text, sizeof text, "%.3f", ms);
    js_set(timings, key, json_object_new_double_s(ms, text));
}

/* Makes the three phases add up to the time since admission. A command that an earlier worker
 * started has run for longer than this one has had it, which only its guest knows. */
static void divide_elapsed_time(struct work *work)
{
    int64_t now_us = clock_us();
    int64_t elapsed_us = now_us - work->admitted_us;
    work->ran_us = MIN(MAX(work->ran_us, now_us - work->began_us - work->staged_us), elapsed_us);
    work->staged_us = MIN(work->staged_us, elapsed_us - work->ran_us);
    work->queued_us = elapsed_us - work->ran_us - work->staged_us;
}

static void tell_news(struct work *work)
{
    struct session *session = work->session;
    js_set_str(work->outcome, "sandbox_state", "reused");
    AUTO_JS json_object *refusals = proxy_take_refusals(channel_proxy(session->sandbox->channel));
    for (size_t i = 0; i < js_len(refusals); i++)
        work_warn(work, "%s", js_str_at(refusals, i));
    JS_EACH (item, session->news) {
        if (text_equal(item.key, "notices"))
            continue;
        for (size_t i = 0; text_equal(item.key, "warnings") && i < js_len(item.value); i++)
            work_warn(work, "%s", js_str_at(item.value, i));
        if (!text_equal(item.key, "warnings"))
            js_copy_member(work->outcome, session->news, item.key);
        js_remove(session->news, item.key);
        session->dirty = true;
    }
}

static void tell_notices(struct work *work)
{
    struct session *session = work->session;
    const json_object *notices = js_get(session->news, "notices");
    for (size_t i = 0; i < js_len(notices); i++)
        work_warn(work, "%s", js_str_at(notices, i));
    if (notices && work->type->perform == exec_prepare && !work->cancelled) {
        js_remove(session->news, "notices");
        session->dirty = true;
    }
}

static void complete_outcome(struct work *work)
{
    json_object *outcome = work->outcome;
    if (work->err.code)
        outcome_set_error(outcome, js_str(work->job, "type"), &work->err);
    js_set_str(outcome, "worker", work->worker->daemon.id);
    if (work->seq)
        tell_notices(work);
    if (work->used_sandbox && work->session->sandbox)
        tell_news(work);
    divide_elapsed_time(work);
    json_object *timings = json_object_new_object();
    set_ms(timings, "queued", work->queued_us);
    set_ms(timings, "staged", work->staged_us);
    set_ms(timings, "ran", work->ran_us);
    js_set(outcome, "timings_ms", timings);
}

static void enter_in_ledger(struct work *work, const char *brief, const char *outcome)
{
    char ended[24];
    snprintf(ended, sizeof ended, "%lld", (long long)clock_wall_ms());
    const char *parts[] = {js_str_or(work->job, "id", ""),
                           js_str(work->claim, "fingerprint"),
                           js_str(work->claim, "first"),
                           ended,
                           brief,
                           outcome};
    ledger_add(&work->session->ledger, parts);
    work->has_outcome = true;
    work->ledger_mark = work->session->ledger.added;
}

/* A new object, if the session has changed. */
static json_object *take_fields(struct work *work)
{
    struct session *session = work->session;
    if (work->tidying && !work->err.code) {
        session->tidying = STEAL(work->tidying);
        session->dirty = true;
    }
    json_object *fields = session->loaded && session->dirty ? fields_of(session) : NULL;
    session->dirty &= !fields;
    return fields;
}

/* Adds the outcome and its brief to the finish script's arguments. */
static void hand_in(struct work *work, struct command *command, bool is_for_ledger)
{
    /* File names are any bytes. This is the one place where they become valid JSON. */
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf brief_text = {0};
    utf8_scrub(&text, js_text(work->outcome));
    if (is_for_ledger || text.len > SHORT_OUTCOME) {
        AUTO_JS json_object *brief = outcome_brief(work->outcome);
        utf8_scrub(&brief_text, js_text(brief));
    }
    command_add(command, buf_bytes(&text));
    command_add_text(command, text.len > SHORT_OUTCOME ? buf_text(&brief_text) : "");
    if (is_for_ledger)
        enter_in_ledger(work, buf_text(&brief_text), buf_text(&text));
}

void work_conclude(struct work *work, redis_fn *fn, void *arg)
{
    LOG_ABOUT(work_subject(work));
    complete_outcome(work);
    meter_count_job(work);
    result_fit(work->outcome, work_result_room(work));

    const char *status = js_str(work->outcome, "status");
    if (text_equal(status, "failed") || text_equal(status, "lost"))
        log_warning("the job is %s: %s", status, work->err.message);
    else
        log_debug("the job is %s", status);
    struct command command = work_script(work, SCRIPT_FINISH);
    command_add_text(&command, status);
    command_add_text(&command, js_str(js_get(work->outcome, "error"), "code"));

    json_object *fields = NULL;
    if (work->seq) {
        hand_in(work, &command, true);
        fields = take_fields(work);
        command_add_text(&command, fields ? js_text(fields).data : "");
    } else { /* an aside */
        hand_in(work, &command, !job_is_repeatable(work->job));
        command_add_text(&command, js_str(work->job, "id"));
    }
    fenced_send(work, &command, fields, fn, arg);
}

void work_on_concluded(struct work *work, const redisReply *reply)
{
    struct ledger *ledger = &work->session->ledger;
    if (!reply)
        session_drop(work->session);
    else if (reply->type == REDIS_REPLY_INTEGER)
        ledger_trim(ledger, (size_t)reply_int(reply) + ledger->added - work->ledger_mark);
}
