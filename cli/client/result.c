#include "cli/client/result.h"

#include <string.h>

#include "cli/common/progress.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"

#define POLL_MS 200

bool caller_open(struct caller *caller, const struct invocation *call, struct error *err)
{
    caller->call = call;
    if (option_tenant(call, err) &&
        option_number(call, "wait", 0, 0, 1e9, &caller->timeout_sec, err))
        caller->client = client_open(&call->config, err);
    return caller->client;
}

void caller_close(struct caller *caller)
{
    client_cleanup(&caller->client);
}

json_object *client_new_job(const struct caller *caller, const char *type, const char *op)
{
    json_object *job = json_object_new_object();
    js_set_str(job, "type", type);
    if (op)
        js_set_str(job, "op", op);
    js_copy_member(job, caller->call->options, "tenant");
    js_copy_member(job, caller->call->options, "profile");
    return job;
}

json_object *client_run_job(struct caller *caller, json_object *job, const char *doing,
                            struct error *err)
{
    AUTO_PROGRESS struct progress progress = {doing};
    client_send_job(caller->client, job, false);
    while (client_check_wait(caller->client, caller->timeout_sec, err)) {
        progress_add(&progress, 0);
        AUTO_JS json_object *result = client_next(caller->client, -1, POLL_MS);
        if (text_equal(js_str(result, "kind"), "result"))
            return result_check(result, err) ? STEAL(result) : NULL;
    }
    return NULL;
}

bool result_check(const json_object *result, struct error *err)
{
    const json_object *error = js_get(result, "error");
    return text_equal(js_str(result, "status"), "completed") ||
           error_set(err, error_from_name(js_str(error, "code")), "%s: %s",
                     js_str_or(error, "code", ""), js_str_or(error, "message", ""));
}

int result_exit_code(const json_object *result)
{
    if (js_get(result, "signal"))
        return EXIT_SIGNALLED + (int)js_int(result, "signal", 0);
    return (int)js_int(result, "exit_code", EXIT_NOT_RUN);
}

void result_log_warnings(const json_object *result)
{
    json_object *warnings = js_get(result, "warnings");
    for (size_t i = 0; i < js_len(warnings); i++) {
        const char *text = js_str_at(warnings, i);
        const char *name = "boxfleet "; /* the line starts with it anyway */
        log_warning("%s", text_starts(text, name) ? text + strlen(name) : text);
    }
}
