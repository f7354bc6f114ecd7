/* boxfleet job */
#include <stdio.h>
#include <string.h>

#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

static void copy_time(json_object *shown, const char *key, const char *number, int64_t per_ms)
{
    char time[TIMESTAMP_SIZE];
    if (number)
        js_set_str(shown, key, timestamp_format(time, strtoll(number, NULL, 10) / per_ms));
}

static void add_details(json_object *shown, const json_object *fields)
{
    const char *session = strchr(js_str_or(fields, "session", ":"), ':');
    js_copy_member(shown, fields, "type");
    js_copy_member(shown, fields, "state");
    if (session && session[1])
        js_set_str(shown, "session", session + 1);
    js_copy_member(shown, fields, "worker");
    js_set_str(shown, "source", js_str(fields, "first"));
    js_set_bool(shown, "cancel_requested", js_get(fields, "cancel"));
    copy_time(shown, "sent_at", js_str(fields, "sent"), 1);
    copy_time(shown, "admitted_at", js_str(fields, "admitted"), 1000);
    copy_time(shown, "expires_at", js_str(fields, "expires"), 1);
    copy_time(shown, "ended_at", js_str(fields, "ended"), 1);

    json_object *job = js_parse(bytes_of(js_str_or(fields, "body", "")));
    JS_EACH (variable, js_get(job, "env"))
        js_set_str(js_get(job, "env"), variable.key, "(hidden)");
    js_set(shown, "job", job);
    js_set(shown, "outcome", js_parse(bytes_of(js_str_or(fields, "outcome", ""))));
}

static bool show_job(const struct invocation *call, const char *tenant, const json_object *fields,
                     struct error *err)
{
    const char *id = js_str_at(call->words, 1);
    if (!js_str(fields, "state"))
        return error_set(err, ERROR_NOT_FOUND,
                         "tenant %s has no job %s: it is still in Kafka, was not valid, or ended "
                         "more than remember_sec ago",
                         tenant, id);
    AUTO_JS json_object *shown = json_object_new_object();
    js_set_str(shown, "id", id);
    js_set_str(shown, "tenant", tenant);
    add_details(shown, fields);
    if (js_bool(call->options, "json")) {
        print_json(shown);
        return true;
    }
    AUTO_BUF struct buf text = {0};
    format_fields(&text, "Job", shown);
    fputs(buf_text(&text), stdout);
    return true;
}

static bool report_cancel(const char *id, const char *state, struct error *err)
{
    if (text_equal(state, "finished"))
        return error_set(err, ERROR_SYSTEM, "job %s has already ended", id);
    print_line("Job %s %s.", id,
               text_equal(state, "queued")    ? "was queued, and is cancelled"
               : text_equal(state, "running") ? "is running, and is being stopped"
                                              : "is not known, and will be cancelled if it comes");
    return true;
}

int command_job(struct invocation *call, struct error *err)
{
    const char *id = js_str_at(call->words, 1);
    bool shows = text_equal(js_str_at(call->words, 0), "show");
    if (js_len(call->words) != 2 || !(shows || text_equal(js_str_at(call->words, 0), "cancel")))
        return usage_error(err, "job takes \"show\" or \"cancel\", and one id");
    const char *tenant = option_tenant(call, err);
    AUTO_ADMIN struct admin admin = {0};
    if (!tenant || !admin_open(&admin, call, ADMIN_TIMEOUT_SEC, err))
        return EXIT_FAILURE;
    AUTO_FREE char *key = mem_printf("%s:%s", tenant, id);
    AUTO_REPLY struct job_show_reply job = {0};
    AUTO_REPLY struct job_cancel_reply cancel = {0};
    struct script_call *script =
        shows ? script_job_show_into(&(struct job_show_args){.job = key}, &job)
              : script_job_cancel_into(&(struct job_cancel_args){.job = key}, &cancel);
    bool done =
        admin_call(&admin, script, err) && (shows ? show_job(call, tenant, job.fields, err)
                                                  : report_cancel(id, cancel.target_state, err));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
