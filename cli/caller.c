#include "cli/caller.h"

#include "base/log.h"
#include "cli/progress.h"
#include "proto/text.h"

#define POLL_MS 200

bool caller_open(struct caller *caller, const struct invocation *call, struct error *err)
{
    caller->call = call;
    if (option_tenant(call, err) &&
        option_number(call, "wait", 0, 0, 1e9, &caller->patience_sec, err))
        caller->client = client_open(&call->config, err);
    return caller->client;
}

void caller_close(struct caller *caller)
{
    client_cleanup(&caller->client);
}

json_object *caller_job(const struct caller *caller, const char *type, const char *op)
{
    json_object *job = json_object_new_object();
    js_set_str(job, "type", type);
    if (op)
        js_set_str(job, "op", op);
    js_copy_member(job, caller->call->options, "tenant");
    js_copy_member(job, caller->call->options, "profile");
    return job;
}

json_object *caller_run(struct caller *caller, json_object *job, const char *doing,
                        struct error *err)
{
    AUTO_PROGRESS struct progress progress = {doing};
    client_send_job(caller->client, job, false);
    while (client_may_wait(caller->client, caller->patience_sec, err)) {
        progress_add(&progress, 0);
        AUTO_JS json_object *result = client_next(caller->client, -1, POLL_MS);
        if (!text_equal(js_str(result, "kind"), "result"))
            continue;
        if (text_equal(js_str(result, "status"), "completed"))
            return STEAL(result);
        json_object *error = js_get(result, "error");
        error_set(err, error_from_name(js_str(error, "code")), "%s: %s",
                  js_str_or(error, "code", ""), js_str_or(error, "message", ""));
        break;
    }
    return NULL;
}

void caller_warn(const json_object *result)
{
    json_object *warnings = js_get(result, "warnings");
    for (size_t i = 0; i < js_len(warnings); i++)
        log_warning("%s", js_str_at(warnings, i));
}
