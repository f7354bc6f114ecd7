/* The calls that are one job each, and the selection of a process. */
#include "gateway/e2b/process/private.h"
#include "lib/util/text.h"

json_object *envd_job(const struct e2b_call *call, const char *op, int64_t pid)
{
    json_object *job = e2b_job(call, "process", op);
    if (pid)
        js_set_int(job, "pid", pid);
    return job;
}

static void on_tags(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    json_object *selector = js_get(call->body, "process");
    AUTO_JS json_object *processes = envd_describe_processes(result);
    for (size_t i = 0; i < js_len(processes); i++)
        if (text_equal(js_str(js_at(processes, i), "tag"), js_str(selector, "tag"))) {
            js_copy_member(selector, js_at(processes, i), "pid");
            call->route->handle(call);
            return;
        }
    e2b_refuse(call, HTTP_NOT_FOUND, "no process with the tag \"%.200s\" is running",
               js_str(selector, "tag"));
}

int64_t envd_select(struct e2b_call *call)
{
    const json_object *selector = js_get(call->body, "process");
    int64_t pid = envd_number(selector, "pid");
    if (pid)
        return pid;
    if (js_str(selector, "tag"))
        e2b_send(call, envd_job(call, "list", 0), on_tags);
    else if (js_int(selector, "pid", -1) == 0)
        e2b_refuse(call, HTTP_NOT_FOUND, "no process with pid 0 is running");
    else
        e2b_refuse(call, HTTP_BAD_REQUEST, "\"process\" needs a \"pid\" or a \"tag\"");
    return 0;
}

static void on_listed(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    AUTO_JS json_object *reply = json_object_new_object();
    js_set(reply, "processes", envd_describe_processes(result));
    e2b_reply(call, HTTP_OK, reply);
}

void envd_list(struct e2b_call *call)
{
    e2b_send(call, envd_job(call, "list", 0), on_listed);
}

static void reply_empty(struct e2b_call *call)
{
    AUTO_JS json_object *reply = json_object_new_object();
    e2b_reply(call, HTTP_OK, reply);
}

static void on_done(struct e2b_call *call, json_object *result)
{
    if (e2b_check(call, result))
        reply_empty(call);
}

void envd_send_signal(struct e2b_call *call)
{
    const char *signal = envd_read_signal(call->body);
    if (!signal) {
        e2b_refuse(call, HTTP_NOT_IMPLEMENTED,
                   "\"signal\" must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
        return;
    }
    int64_t pid = envd_select(call);
    if (!pid)
        return;
    json_object *job = envd_job(call, "signal", pid);
    js_set_str(job, "signal", signal);
    e2b_send(call, job, on_done);
}

static void on_resized(struct e2b_call *call, json_object *result)
{
    enum error_code code = e2b_error_of(result);
    bool is_on_pipes = code ? code == ERROR_PROCESS_CLOSED : !js_bool(result, "pty");
    if (!is_on_pipes)
        on_done(call, result);
    else if (js_get(call->body, "pty"))
        e2b_refuse(call, HTTP_PRECONDITION_FAILED, "the process has no terminal to resize");
    else
        reply_empty(call);
}

void envd_update(struct e2b_call *call)
{
    int64_t pid = envd_select(call);
    if (!pid)
        return;
    json_object *job = envd_job(call, "write", pid);
    envd_read_size(js_get(call->body, "pty"), job);
    e2b_send(call, job, on_resized);
}

static void on_closed(struct e2b_call *call, json_object *result)
{
    if (e2b_error_of(result) == ERROR_PROCESS_CLOSED)
        reply_empty(call);
    else
        on_done(call, result);
}

void envd_close_stdin(struct e2b_call *call)
{
    int64_t pid = envd_select(call);
    if (!pid)
        return;
    json_object *job = envd_job(call, "write", pid);
    js_set_bool(job, "eof", true);
    e2b_send(call, job, on_closed);
}
