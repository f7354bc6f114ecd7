/* The filesystem service's calls on paths. Each is one job, but for the pages of a list. */
#include "gateway/e2b/files/private.h"

#define MAX_DEPTH 256
#define MAX_LIST_BYTES ((size_t)(32 * MIB))
#define ENTRIES_PER_PAGE 10000

static void reply_with_entry(struct e2b_call *call, json_object *result)
{
    if (!files_check(call, result))
        return;
    AUTO_JS json_object *reply = json_object_new_object();
    const char *path = js_str_or(result, "to", js_str_or(result, "path", ""));
    js_set(reply, "entry", files_entry(js_get(result, "entry"), path));
    e2b_reply(call, HTTP_OK, reply);
}

void files_stat(struct e2b_call *call)
{
    e2b_send(call, files_job(call, "stat", js_str(call->body, "path")), reply_with_entry);
}

static void on_made(struct e2b_call *call, json_object *result)
{
    enum error_code code = e2b_error_of(result);
    if (code == ERROR_FILE_EXISTS)
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", js_str_or(js_get(result, "error"), "message", ""));
    else if (!code && !js_bool(result, "created"))
        e2b_refuse(call, HTTP_CONFLICT, "%s already exists", js_str_or(result, "path", ""));
    else
        reply_with_entry(call, result);
}

void files_make_dir(struct e2b_call *call)
{
    e2b_send(call, files_job(call, "mkdir", js_str(call->body, "path")), on_made);
}

void files_move(struct e2b_call *call)
{
    struct bytes to = js_bytes(js_get(call->body, "destination"));
    while (to.len > 1 && to.data[to.len - 1] == '/')
        to.len--;
    json_object *job = files_job(call, "move", js_str(call->body, "source"));
    js_set_bytes(job, "to", to.len ? to : bytes_of("."));
    js_set_bool(job, "replace", true);
    e2b_send(call, job, reply_with_entry);
}

static void on_removed(struct e2b_call *call, json_object *result)
{
    if (e2b_error_of(result) == ERROR_NOT_FOUND || files_check(call, result))
        http_call_reply(call->http, HTTP_OK, bytes_of("{}"));
}

/* An empty path would stand for the home, and is more likely a mistake. */
void files_remove(struct e2b_call *call)
{
    const char *path = js_str(call->body, "path");
    if (!path || !*path) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "the request has no path");
        return;
    }
    json_object *job = files_job(call, "remove", path);
    js_set_bool(job, "recursive", true);
    e2b_send(call, job, on_removed);
}

static void request_page(struct e2b_call *call, const char *cursor);

/* The call's state is the text of the entries so far, which is far smaller than their objects. */
static void on_page(struct e2b_call *call, json_object *result)
{
    if (!files_check(call, result))
        return;
    struct buf *text = call->state;
    size_t before = text->len;
    json_object *entries = js_get(result, "entries");
    for (size_t i = 0; i < js_len(entries); i++) {
        json_object *native = js_at(entries, i);
        AUTO_JS json_object *entry = files_entry(native, js_str_or(native, "path", ""));
        buf_printf(text, "%s%s", text->data[text->len - 1] == '[' ? "" : ",", js_text(entry).data);
    }
    const char *cursor = js_str(result, "cursor");
    if (text->len > MAX_LIST_BYTES) {
        e2b_refuse(call, HTTP_CONTENT_TOO_LARGE,
                   "the list is over %zu bytes: list a subdirectory, or give a lower depth",
                   MAX_LIST_BYTES);
    } else if (!cursor || !js_len(entries)) {
        buf_add_text(text, "]}");
        http_call_reply(call->http, HTTP_OK, buf_bytes(text));
    } else if (http_call_hold(call->http, (int64_t)(text->len - before))) {
        request_page(call, cursor);
    }
}

static void request_page(struct e2b_call *call, const char *cursor)
{
    json_object *job = files_job(call, "list", js_str(call->body, "path"));
    js_set_int(job, "depth", MIN(MAX(js_int(call->body, "depth", 1), 1), MAX_DEPTH));
    js_set_int(job, "limit", ENTRIES_PER_PAGE);
    if (cursor)
        js_set_str(job, "cursor", cursor);
    e2b_send(call, job, on_page);
}

static void free_text(void *text)
{
    buf_free(text);
    free(text);
}

void files_list(struct e2b_call *call)
{
    call->state = mem_alloc(sizeof(struct buf));
    call->free_state = free_text;
    buf_add_text(call->state, "{\"entries\":[");
    request_page(call, NULL);
}
