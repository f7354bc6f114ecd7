#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/result.h"
#include "proto/text.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"

#define ENVELOPE_ROOM 1024
#define MOST_WARNINGS 100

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

void work_free(struct work *work)
{
    if (!work)
        return;
    exec_free(work->exec);
    catalog_release(work->catalog);
    json_object_put(work->job);
    json_object_put(work->outcome);
    json_object_put(work->tidying);
    free(work);
}

bool work_goes_on(const void *arg, struct error *err)
{
    const struct work *work = arg;
    return !(work->cancelled || work->session->dropped) ||
           error_set(err, ERROR_CANCELLED, "the job was cancelled");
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
    if (js_len(warnings) < MOST_WARNINGS && !js_contains(warnings, warning))
        js_push_str(warnings, warning);
}

struct command work_script(const struct work *work, enum script script)
{
    struct command command = redis_script(work->worker->daemon.redis, script);
    command_add_text(&command, work->session->key);
    command_add_int(&command, work->session->fence);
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

static void complete_outcome(struct work *work)
{
    json_object *outcome = work->outcome;
    if (work->err.code)
        outcome_set_error(outcome, js_str(work->job, "type"), &work->err);
    js_set_str(outcome, "worker", work->worker->daemon.id);
    if (work->sandbox_state)
        js_set_str(outcome, "sandbox_state", work->sandbox_state);
    json_object *timings = json_object_new_object();
    set_ms(timings, "queued", work->queued_us);
    set_ms(timings, "staged", work->staged_us);
    set_ms(timings, "ran",
           work->exec ? work->ran_us : clock_us() - work->began_us - work->staged_us);
    js_set(outcome, "timings_ms", timings);
}

/* What a job that is sent again gets if Redis has had to drop the outcome. */
static void add_brief(struct command *command, json_object *outcome, size_t size)
{
    static const char *const kept[] = {"status", "ok",          "exit_code", "signal",
                                       "error",  "result_blob", NULL};
    if (size <= 1024) { /* such outcomes are never dropped */
        command_add_text(command, "");
        return;
    }
    AUTO_JS json_object *brief = json_object_new_object();
    JS_EACH (member, outcome)
        if (text_in(member.key, kept))
            js_set(brief, member.key, json_object_get(member.value));
    js_set_bool(brief, "output_dropped", true);
    command_add(command, js_text(brief));
}

static void add_session_fields(struct command *command, struct session *session)
{
    command_add_field(command, "skills", js_text(session->active).data);
    command_add_field(command, "turns", js_text(session->turns).data);
    command_add_field(command, "mount_signature", session->mount_signature.text);
    command_add_field(command, "staged_signature", session->staged_signature.text);
    session->dirty = false;
}

struct command work_conclusion(struct work *work)
{
    complete_outcome(work);
    struct bytes json = js_text(work->outcome);
    if (json.len > work_result_room(work)) {
        result_fit(work->outcome, work_result_room(work));
        json = js_text(work->outcome);
    }
    /* File names are any bytes. This is the one place where they become valid JSON. */
    AUTO_BUF struct buf text = {0};
    utf8_scrub(&text, json);

    const char *status = js_str(work->outcome, "status");
    if (text_equal(status, "failed") || text_equal(status, "lost"))
        log_warning("job %s of session %s is %s: %s", js_str_or(work->job, "id", "?"),
                    work->session->key, status, work->err.message);
    struct command command = work_script(work, SCRIPT_FINISH);
    command_add_text(&command, status);
    command_add_text(&command, js_str(js_get(work->outcome, "error"), "code"));
    command_add(&command, buf_bytes(&text));
    add_brief(&command, work->outcome, text.len);
    command_add_int(&command, work->session->sandbox != NULL);
    if (work->session->dirty)
        add_session_fields(&command, work->session);
    return command;
}
