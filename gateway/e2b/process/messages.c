#include "gateway/e2b/process/messages.h"

#include <ctype.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/js_strict.h"
#include "lib/util/text.h"
#include "proto/job_types.h"

#define MAX_DIGITS 10
#define MAX_TAG 1024
#define SHORT_TEXT 200 /* with every byte escaped, a label has room for those below */
#define SHORT_ARGS 5

int64_t envd_parse_number(const char *text)
{
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits && digits <= MAX_DIGITS && !text[digits] ? strtoll(text, NULL, 10) : 0;
}

int64_t envd_number(const json_object *message, const char *key)
{
    return MAX(js_int(message, key, envd_parse_number(js_str(message, key))), 0);
}

void envd_read_size(const json_object *pty, json_object *job)
{
    const json_object *size = js_get(pty, "size");
    if (envd_number(size, "rows"))
        js_set_int(job, "rows", envd_number(size, "rows"));
    if (envd_number(size, "cols"))
        js_set_int(job, "columns", envd_number(size, "cols"));
}

static json_object *shortened(json_object *string)
{
    struct bytes text = js_bytes(string);
    size_t len = text.len > SHORT_TEXT ? utf8_complete_len(text.data, SHORT_TEXT) : text.len;
    return json_object_new_string_len(len ? text.data : "", (int)len);
}

static void shorten_config(json_object *config)
{
    const json_object *args = js_get(config, "args");
    json_object *first = json_object_new_array();
    for (size_t i = 0; i < MIN(js_len(args), SHORT_ARGS); i++)
        json_object_array_add(first, shortened(js_at(args, i)));
    js_set(config, "args", first);
    js_set(config, "cmd", shortened(js_get(config, "cmd")));
    if (js_get(config, "cwd"))
        js_set(config, "cwd", shortened(js_get(config, "cwd")));
}

/* A ProcessConfig with only its known members. */
static json_object *copy_config(const json_object *from)
{
    json_object *config = json_object_new_object();
    js_set_str(config, "cmd", js_str_or(from, "cmd", ""));
    json_object *args = js_array(config, "args");
    for (size_t i = 0; i < js_len(js_get(from, "args")); i++)
        js_push_str(args, js_str_at(js_get(from, "args"), i));
    json_object *envs = js_object(config, "envs");
    JS_EACH (variable, js_get(from, "envs"))
        js_set_str(envs, variable.key, js_str_or(js_get(from, "envs"), variable.key, ""));
    if (js_str(from, "cwd"))
        js_set_str(config, "cwd", js_str(from, "cwd"));
    return config;
}

static void set_label(json_object *job, const json_object *request)
{
    AUTO_JS json_object *label = json_object_new_object();
    json_object *config = copy_config(js_get(request, "process"));
    js_set(label, "config", config);
    if (js_str(request, "tag"))
        js_set_str(label, "tag", js_str(request, "tag"));
    if (js_size(label) > MAX_LABEL)
        shorten_config(config);
    if (js_size(label) > MAX_LABEL)
        js_remove(config, "envs");
    js_set_bytes(job, "label", js_text(label));
}

static bool is_absent_or(const json_object *message, const char *key, enum json_type type)
{
    return !js_get(message, key) || json_object_is_type(js_get(message, key), type);
}

bool envd_read_start(const json_object *request, json_object *job, struct error *err)
{
    const json_object *config = js_get(request, "process");
    const char *cwd = js_str_or(config, "cwd", "");
    if (!*js_str_or(config, "cmd", "") || !is_absent_or(config, "args", json_type_array) ||
        !is_absent_or(config, "cwd", json_type_string) ||
        strlen(cwd) != js_bytes(js_get(config, "cwd")).len)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"process\" needs a \"cmd\", and may have a list \"args\" and a path "
                         "\"cwd\"");
    if (js_bytes(js_get(request, "tag")).len > MAX_TAG)
        return error_set(err, ERROR_INVALID_JOB, "\"tag\" is over %d bytes", MAX_TAG);

    json_object *argv = js_array(job, "argv");
    json_object_array_add(argv, js_copy(js_get(config, "cmd")));
    js_extend(argv, js_get(config, "args"));
    if (js_get(config, "envs"))
        js_set(job, "env", js_copy(js_get(config, "envs")));
    bool is_relative = *cwd != '/' && !text_equal(cwd, "~") && !text_starts(cwd, "~/");
    js_setf(job, "workdir", "%s%s", is_relative ? "~/" : "", cwd);
    js_set_bool(job, "workdir_must_exist", true);
    if (js_get(request, "pty"))
        js_set_bool(job, "pty", true);
    else if (js_get(request, "stdin") && !js_bool(request, "stdin"))
        js_set_bool(job, "eof", true);
    envd_read_size(js_get(request, "pty"), job);
    set_label(job, request);
    return true;
}

bool envd_read_input(const json_object *input, struct buf *out, struct error *err)
{
    const char *key = js_get(input, "pty") ? "pty" : "stdin";
    if (!json_object_is_type(js_get(input, key), json_type_string))
        return error_set(err, ERROR_INVALID_JOB, "\"input\" needs \"stdin\" or \"pty\", in base64");
    struct bytes text = js_bytes(js_get(input, key));
    return !text.len || base64_decode(out, text, err) || error_prefix(err, "\"%s\"", key);
}

const char *envd_read_signal(const json_object *request)
{
    const char *name = js_str(request, "signal");
    int64_t number = envd_number(request, "signal");
    if (text_equal(name, "SIGNAL_SIGKILL") || number == 9)
        return "KILL";
    return text_equal(name, "SIGNAL_SIGTERM") || number == 15 ? "TERM" : NULL;
}

json_object *envd_describe_processes(const json_object *result)
{
    json_object *described = json_object_new_array();
    const json_object *processes = js_get(result, "processes");
    for (size_t i = 0; i < js_len(processes); i++) {
        const json_object *process = js_at(processes, i);
        int64_t pid = js_int(process, "pid", 0);
        if (!js_bool(process, "running") || pid <= 0 ||
            !text_starts(js_str_or(process, "name", ""), ENVD_NAME_PREFIX))
            continue;
        struct error ignored;
        AUTO_JS json_object *label =
            js_parse_strict(bytes_of(js_str_or(process, "label", "{}")), &ignored);
        json_object *info = js_push_object(described);
        js_set_int(info, "pid", pid);
        js_set(info, "config", copy_config(js_get(label, "config")));
        if (js_str(label, "tag"))
            js_set_str(info, "tag", js_str(label, "tag"));
    }
    return described;
}

/* envd has the words of Go's os.ProcessState. */
json_object *envd_describe_end(const json_object *result)
{
    int code = (int)js_int(result, "exit_code", -1);
    int signal = (int)js_int(result, "signal", 0);
    const char *cause = signal > 0 ? sigdescr_np(signal) : NULL;
    json_object *end = json_object_new_object();
    js_set_int(end, "exitCode", code);
    js_set_bool(end, "exited", code >= 0);
    if (code >= 0)
        js_setf(end, "status", "exit status %d", code);
    else if (cause)
        js_setf(end, "status", "signal: %c%s", tolower(*cause), cause + 1);
    else
        js_setf(end, "status", "signal: signal %d", signal);
    if (code)
        js_set_str(end, "error", js_str(end, "status"));
    return end;
}
