#include "proto/result.h"

#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

#define MAX_WARNINGS 100

void outcome_warn(json_object *outcome, const char *format, ...)
{
    FORMAT_VARARGS(warning, format);
    json_object *warnings = js_array(outcome, "warnings");
    if (js_len(warnings) < MAX_WARNINGS && !js_contains(warnings, warning))
        js_push_str(warnings, warning);
}

void outcome_set_error(json_object *outcome, const char *type, const struct error *err)
{
    enum error_code code = error_status(err->code) ? err->code : ERROR_SANDBOX_FAILED;
    AUTO_BUF struct buf message = {0};
    utf8_scrub(&message, bytes_of(err->message));
    json_object *error = json_object_new_object();
    js_set_str(error, "code", error_name(code));
    js_set_str(error, "message", buf_text(&message));
    js_set_bool(error, "retryable", error_retryable(code));
    js_set_str(outcome, "status", error_status(code));
    js_set_bool(outcome, "ok", false);
    js_set(outcome, "error", error);

    bool is_cell = text_equal(type, "code");
    if ((is_cell || text_equal(type, "exec")) && !js_get(outcome, "stdout")) {
        js_set(outcome, is_cell ? "exception" : "exit_code", NULL);
        if (is_cell)
            js_set(outcome, "outputs", json_object_new_array());
        js_set_str(outcome, "stdout", "");
        js_set_str(outcome, "stderr", "");
        js_set_bool(outcome, "stdout_truncated", false);
        js_set_bool(outcome, "stderr_truncated", false);
    }
}

static void add_member(struct buf *out, const char *key, const char *text)
{
    AUTO_JS json_object *value = text ? json_object_new_string(text) : NULL;
    buf_printf(out, "\"%s\":%s,", key, js_text(value).data);
}

void result_wrap(struct buf *out, const char *kind, const struct envelope *envelope,
                 struct bytes content, bool replayed)
{
    buf_printf(out, "{\"v\":%d,\"kind\":\"%s\",", RESULT_VERSION, kind);
    add_member(out, "id", envelope->id);
    add_member(out, "type", envelope->type);
    add_member(out, "tenant", envelope->tenant);
    add_member(out, "session", envelope->session);
    buf_add(out, content.data + 1, content.len - 2);
    if (replayed)
        buf_add_text(out, ",\"replayed\":true");
    if (envelope->traceparent) {
        buf_add_char(out, ',');
        add_member(out, "traceparent", envelope->traceparent);
        buf_truncate(out, out->len - 1);
    }
    if (envelope->meta)
        buf_printf(out, ",\"meta\":%s", envelope->meta);
    buf_add_char(out, '}');
}

/* Every collected file is in the store too, so dropping its inline copy loses nothing. */
static bool move_files_to_blobs(json_object *result, size_t excess)
{
    json_object *files = js_get(result, "files");
    size_t saved = 0;
    for (size_t i = js_len(files); i-- > 0 && saved < excess;) {
        json_object *file = js_at(files, i);
        size_t len = js_bytes(js_get(file, "base64")).len;
        if (len <= 128) /* the blob's fields would be longer */
            continue;
        js_remove(file, "base64");
        js_setf(file, "blob", DIGEST_PREFIX "%s", js_str_or(file, "sha256", ""));
        js_copy_member(file, result, "expires_at");
        saved += len - 128;
    }
    return saved > 0;
}

static const char *largest_field(json_object *result, size_t *size)
{
    static const char *const kept[] = {"id", "session", "error", "cut", "result_blob", NULL};
    const char *largest = NULL;
    *size = 128; /* shortening a smaller field saves less than its flag costs */
    JS_EACH (member, result) {
        size_t len = js_size(member.value);
        if (len > *size && !text_in(member.key, kept)) {
            largest = member.key;
            *size = len;
        }
    }
    return largest;
}

static void truncate_output(json_object *result, const char *key, double share)
{
    struct bytes text = js_bytes(js_get(result, key));
    size_t keep = (size_t)((double)text.len * share);
    AUTO_BUF struct buf ends = {0};
    if (text_equal(js_str(result, "output_encoding"), "base64")) {
        size_t half = keep / 8 * 4;
        buf_add(&ends, text.data, half);
        buf_add(&ends, text.data + text.len - half, half);
    } else {
        utf8_join_ends(&ends, text, text, keep);
    }
    AUTO_FREE char *flag = mem_printf("%s_truncated", key);
    js_set_bytes(result, key, buf_bytes(&ends));
    js_set_bool(result, flag, true);
}

/* A reader that looks only at `ok` and `skipped` must not take a part of the files for all. */
static void flag_unlisted_files(json_object *result)
{
    json_object *before = js_get(result, "skipped");
    json_object *skipped = json_object_new_array();
    json_object *entry = js_push_object(skipped);
    js_set_str(entry, "name", ".");
    js_set_str(entry, "code", "unlisted");
    js_set_str(entry, "reason", "the result has no room to list every file: result_blob does");
    for (size_t i = 0; i < js_len(before); i++)
        json_object_array_add(skipped, json_object_get(js_at(before, i)));
    js_set(result, "skipped", skipped);
    js_set_bool(result, "ok", false);
}

static void truncate_field(json_object *result, const char *key, double share)
{
    json_object *value = js_get(result, key);
    if (!js_contains(js_array(result, "cut"), key)) {
        js_push_str(js_array(result, "cut"), key);
        if (text_equal(key, "files") && js_get(result, "skipped"))
            flag_unlisted_files(result);
    }
    if (json_object_is_type(value, json_type_array)) {
        size_t keep = (size_t)((double)js_len(value) * share);
        json_object_array_del_idx(value, keep, js_len(value) - keep);
    } else if (json_object_is_type(value, json_type_string)) {
        struct bytes text = js_bytes(value);
        size_t keep = (size_t)((double)text.len * share) / 4 * 4; /* it may be base64 */
        js_set_bytes(result, key, (struct bytes){text.data, utf8_complete_len(text.data, keep)});
    } else {
        js_remove(result, key);
    }
}

bool result_fit(json_object *result, size_t limit)
{
    for (size_t len; (len = js_size(result)) > limit;) {
        if (move_files_to_blobs(result, len - limit))
            continue;
        size_t size;
        AUTO_FREE char *key = mem_strdup(largest_field(result, &size));
        if (!key)
            return false;
        /* At most half at a time, so that two large fields are both shortened. */
        double share = MAX(0.5, 0.99 - (double)(len - limit) / (double)size);
        if (text_equal(key, "stdout") || text_equal(key, "stderr"))
            truncate_output(result, key, share);
        else
            truncate_field(result, key, share);
    }
    return true;
}
