#include "gateway/e2b/interpreter/events.h"

#include "lib/util/clock.h"
#include "lib/util/js_strict.h"
#include "lib/util/text.h"

#define NS_PER_MS 1000000

static const struct {
    const char *mime;
    const char *field;
} formats[] = {
    {"text/plain", "text"},
    {"text/html", "html"},
    {"text/markdown", "markdown"},
    {"text/latex", "latex"},
    {"image/svg+xml", "svg"},
    {"image/png", "png"},
    {"image/jpeg", "jpeg"},
    {"application/pdf", "pdf"},
    {"application/javascript", "javascript"},
    {"application/json", "json"},
    {"application/vnd.boxfleet.columns+json", "data"},
};

static json_object *add_event(json_object *events, const char *type)
{
    json_object *event = js_push_object(events);
    js_set_str(event, "type", type);
    return event;
}

void events_add_output(json_object *events, const char *channel, struct bytes text)
{
    json_object *event = add_event(events, channel);
    js_set_bytes(event, "text", text);
    js_set_int(event, "timestamp", clock_wall_ms() * NS_PER_MS);
}

void events_add_notice(json_object *events, const char *format, ...)
{
    FORMAT_VARARGS(notice, format);
    AUTO_FREE char *line = mem_printf("[boxfleet: %s]\n", notice);
    events_add_output(events, "stderr", bytes_of(line));
}

void events_add_error(json_object *events, const char *name, const char *value,
                      const char *traceback)
{
    json_object *event = add_event(events, "error");
    js_set_str(event, "name", name);
    js_set_str(event, "value", value);
    js_set_str(event, "traceback", traceback);
}

/* The SDKs' users expect a string's text without the quotes of its repr. */
static struct bytes unquoted(struct bytes text)
{
    bool is_quoted = text.len >= 2 && (*text.data == '\'' || *text.data == '"') &&
                     text.data[text.len - 1] == *text.data;
    return is_quoted ? (struct bytes){text.data + 1, text.len - 2} : text;
}

/* Sets `field` to the value that a cell's JSON text has, or else to the text. */
static void set_parsed(json_object *target, const char *field, struct bytes text)
{
    AUTO_BUF struct buf wrapped = {0};
    buf_add_text(&wrapped, "{\"value\":");
    buf_add(&wrapped, text.data, text.len);
    buf_add_char(&wrapped, '}');
    struct error ignored;
    AUTO_JS json_object *parsed = js_parse_strict(buf_bytes(&wrapped), &ignored);
    if (parsed)
        js_set(target, field, json_object_get(js_get(parsed, "value")));
    else
        js_set_bytes(target, field, text);
}

static void set_format(json_object *event, const char *mime, struct bytes data)
{
    const char *field = NULL;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (text_equal(formats[i].mime, mime))
            field = formats[i].field;
    json_object *target = field ? event : js_object(event, "extra");
    if (text_ends(mime, "/json") || text_ends(mime, "+json"))
        set_parsed(target, field ? field : mime, data);
    else
        js_set_bytes(target, field ? field : mime,
                     text_equal(field, "text") ? unquoted(data) : data);
}

static void add_outputs(json_object *events, const json_object *result)
{
    const json_object *outputs = js_get(result, "outputs");
    for (size_t i = 0; i < js_len(outputs); i++) {
        json_object *event = add_event(events, "result");
        js_set_bool(event, "is_main_result", (int64_t)i == js_int(result, "value_index", -1));
        JS_EACH (form, js_at(outputs, i))
            set_format(event, form.key, js_bytes(form.value));
    }
}

static void add_notices(json_object *events, const json_object *result)
{
    const json_object *warnings = js_get(result, "warnings");
    for (size_t i = 0; i < js_len(warnings); i++)
        if (!text_starts(js_str_at(warnings, i), "timeout_sec ")) /* the gateway's own choice */
            events_add_notice(events, "%s", js_str_at(warnings, i));
    if (js_contains(js_get(result, "cut"), "outputs"))
        events_add_notice(events, "results were dropped, as they were too large");
    if (js_bool(result, "context_reset"))
        events_add_notice(events, "the context's earlier variables are lost, as after a pause");
}

static void add_failure(json_object *events, const json_object *result)
{
    const json_object *error = js_get(result, "error");
    const json_object *exception = js_get(result, "exception");
    const char *traceback = js_str_or(exception, "traceback", "");
    if (error) {
        const char *code = js_str(error, "code");
        const char *name = text_equal(code, "timed_out")   ? "TimeoutError"
                           : text_equal(code, "cancelled") ? "KeyboardInterrupt"
                                                           : "SandboxError";
        events_add_error(events, name, js_str_or(error, "message", ""), traceback);
    } else if (exception) {
        events_add_error(events, js_str_or(exception, "name", ""),
                         js_str_or(exception, "message", ""), traceback);
    } else if (!js_bool(result, "ok")) {
        int64_t status = js_int(result, "exit_code", 128 + js_int(result, "signal", 0));
        AUTO_FREE char *value = mem_printf("%lld", (long long)status);
        events_add_error(events, "ExitStatus", value, "");
    }
}

void events_add_result(json_object *events, const json_object *result)
{
    add_notices(events, result);
    if (js_get(result, "execution_count"))
        js_copy_member(add_event(events, "number_of_executions"), result, "execution_count");
    add_outputs(events, result);
    add_failure(events, result);
    add_event(events, "end_of_execution");
}
