#include "gateway/core/call.h"

#include <string.h>

#include "gateway/core/fleet.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"

#define BEARER "Bearer "
#define RETRY_AFTER_SEC "1"

static void on_unsent(void *arg, int64_t change)
{
    const struct http_call *call = arg;
    if (call->usage)
        usage_add_bytes(call->usage, change);
}

static void on_finish(void *arg)
{
    struct http_call *call = arg;
    if (call->owner)
        call->free_owner(STEAL(call->owner));
}

static void on_done(void *arg)
{
    struct http_call *call = arg;
    call->gateway->replies[MIN(httpd_status(call->request), MAX_HTTP_STATUS)]++;
    call->gateway->call_count--;
    LIST_REMOVE(call, link);
    if (call->usage) {
        usage_add_bytes(call->usage, -call->held_bytes);
        usage_remove_request(call->usage);
    }
    json_object_put(call->key_record);
    free(call->other_key_id);
    buf_free(&call->body);
    free(call);
}

struct http_call *http_call_new(struct gateway *gateway, struct httpd_request *request,
                                error_writer_fn *write_error)
{
    static const struct httpd_tracker tracker = {
        .on_unsent = on_unsent, .on_finish = on_finish, .on_done = on_done};
    struct http_call *call = mem_alloc(sizeof *call);
    *call = (struct http_call){.gateway = gateway, .request = request, .write_error = write_error};
    LIST_INSERT_HEAD(&gateway->calls, call, link);
    gateway->call_count++;
    httpd_track(request, &tracker, call);
    return call;
}

json_object *http_error_body(int status, const char *code, const char *message)
{
    json_object *body = json_object_new_object();
    json_object *error = js_object(body, "error");
    js_set_str(error, "code", code);
    js_set_str(error, "message", message);
    js_set_bool(error, "retryable", status == HTTP_TOO_MANY_REQUESTS || status == HTTP_UNAVAILABLE);
    return body;
}

void http_call_refuse(struct http_call *call, int status, const char *code, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    AUTO_BUF struct buf message = {0};
    utf8_scrub(&message, bytes_of(text));
    if (status == HTTP_TOO_MANY_REQUESTS || status == HTTP_UNAVAILABLE)
        httpd_add_header(call->request, "Retry-After", RETRY_AFTER_SEC);
    call->write_error(call, status, code, buf_text(&message));
}

static int status_of(enum error_code code)
{
    switch (code) {
    case ERROR_INVALID_JOB:
        return HTTP_BAD_REQUEST;
    case ERROR_PERMISSION_DENIED:
        return HTTP_FORBIDDEN;
    case ERROR_NOT_FOUND:
        return HTTP_NOT_FOUND;
    case ERROR_TOO_LARGE:
        return HTTP_CONTENT_TOO_LARGE;
    case ERROR_QUOTA_EXCEEDED:
        return HTTP_INSUFFICIENT_STORAGE;
    default:
        return HTTP_UNAVAILABLE;
    }
}

void http_call_fail(struct http_call *call, const struct error *err)
{
    int status = status_of(err->code);
    if (status != HTTP_UNAVAILABLE) {
        http_call_refuse(call, status, error_name(err->code), "%s", err->message);
        return;
    }
    LOG_ABOUT((struct log_subject){.tenant = call->key.tenant});
    log_warning("%s", err->message);
    http_call_refuse(call, status, "unavailable",
                     "a server behind the gateway has failed, as its log shows: send the same "
                     "request again");
}

bool http_call_check_keys(struct http_call *call, const char *tenant)
{
    const struct gateway *gateway = call->gateway;
    const struct fleet *own = fleet_of_tenant(gateway, tenant);
    for (const struct fleet *fleet = gateway->fleets;
         fleet < gateway->fleets + gateway->fleet_count; fleet++)
        if ((!own || fleet == own) && key_cache_obstacle(fleet->keys)) {
            http_call_refuse(
                call, HTTP_UNAVAILABLE, "unavailable",
                "the gateway cannot check keys just now, as it waits for Redis or the store");
            return false;
        }
    return true;
}

static void set_key(struct http_call *call, json_object *record)
{
    js_replace(&call->key_record, json_object_get(record));
    call->key = api_key_read(record);
}

static bool count_request(struct http_call *call, struct usage *usage)
{
    const char *excess = usage_add_request(usage);
    if (excess) {
        http_call_refuse(call, HTTP_TOO_MANY_REQUESTS, "too_many_requests", "%s", excess);
        return false;
    }
    call->usage = usage;
    return true;
}

bool http_call_admit_key(struct http_call *call, json_object *record)
{
    set_key(call, record);
    call->fleet = fleet_of_tenant(call->gateway, call->key.tenant);
    return count_request(call, usage_of(&call->gateway->usages, call->key.tenant));
}

bool http_call_admit_visitor(struct http_call *call, const char *tenant, json_object *record)
{
    set_key(call, record);
    call->fleet = fleet_of_tenant(call->gateway, tenant);
    return call->usage || count_request(call, usage_of_ports(&call->gateway->usages, tenant));
}

bool http_call_admit(struct http_call *call, const char *secret)
{
    json_object *record = secret ? keys_find(call->gateway->keys, secret) : NULL;
    if (!http_call_check_keys(call, api_key_read(record).tenant))
        return false;
    if (record)
        return http_call_admit_key(call, record);
    httpd_add_header(call->request, "WWW-Authenticate", "Bearer");
    http_call_refuse(call, HTTP_UNAUTHORIZED, "unauthorized", "%s: see `boxfleet key`",
                     secret ? "the API key is unknown or revoked"
                            : "the request has no API key, as in Authorization: Bearer KEY");
    return false;
}

const char *http_call_bearer(const struct http_call *call)
{
    const char *header = httpd_header(call->request, "Authorization");
    if (!header || strncasecmp(header, BEARER, strlen(BEARER)) != 0)
        return NULL;
    return header + strlen(BEARER) + strspn(header + strlen(BEARER), " ");
}

static bool is_revoked(const struct gateway *gateway, const char *key_id)
{
    return key_id && !js_get(gateway->keys, key_id);
}

void http_calls_end_revoked(struct gateway *gateway)
{
    struct http_call *call;
    LIST_FOREACH (call, &gateway->calls, link)
        if (is_revoked(gateway, call->key.id) || is_revoked(gateway, call->other_key_id))
            httpd_disconnect(call->request);
}

static bool check_room(struct http_call *call, int64_t bytes)
{
    if (usage_has_room(call->usage, bytes))
        return true;
    http_call_refuse(
        call, HTTP_TOO_MANY_REQUESTS, "too_many_requests",
        "the tenant's bodies and unread replies fill its share of the gateway's memory "
        "(gateway_buffer_bytes): send the same request again");
    return false;
}

static void count_held(struct http_call *call, int64_t change)
{
    call->held_bytes += change;
    usage_add_bytes(call->usage, change);
}

bool http_call_hold(struct http_call *call, int64_t bytes)
{
    if (!check_room(call, bytes))
        return false;
    count_held(call, bytes);
    return true;
}

void http_call_release(struct http_call *call, int64_t bytes)
{
    count_held(call, -bytes);
}

bool http_call_has_room_to_end(const struct http_call *call, size_t len)
{
    return len <= MAX_UNCHECKED_REPLY ||
           usage_has_room(call->usage, -(int64_t)httpd_unsent(call->request));
}

static void refuse_large_body(struct http_call *call)
{
    http_call_refuse(call, HTTP_CONTENT_TOO_LARGE, error_name(ERROR_TOO_LARGE),
                     "the body is over %zu bytes: send large files as blobs", call->max_body);
}

static void on_body(void *arg, struct bytes data)
{
    struct http_call *call = arg;
    bool is_held = httpd_length(call->request) != HTTPD_UNKNOWN_LENGTH;
    if (call->body.len + data.len > call->max_body)
        refuse_large_body(call);
    else if (is_held || http_call_hold(call, (int64_t)data.len))
        buf_add(&call->body, data.data, data.len);
}

static void on_body_end(void *arg)
{
    static const struct httpd_events no_events;
    struct http_call *call = arg;
    AUTO_BUF struct buf body = call->body;
    call->body = (struct buf){0};
    http_call_release(call, (int64_t)body.len);
    httpd_set_events(call->request, &no_events, NULL);
    call->on_body(call, buf_bytes(&body));
}

static void on_close(void *arg)
{
    const struct http_call *call = arg;
    httpd_abort(call->request);
}

void http_call_collect(struct http_call *call, size_t max_len,
                       void (*fn)(struct http_call *call, struct bytes body))
{
    static const struct httpd_events events = {
        .on_body = on_body, .on_body_end = on_body_end, .on_close = on_close};
    int64_t length = httpd_length(call->request);
    call->max_body = max_len;
    call->on_body = fn;
    if (length > (int64_t)max_len) {
        refuse_large_body(call);
    } else if (length <= 0 || http_call_hold(call, length)) {
        httpd_set_events(call->request, &events, call);
        httpd_read(call->request);
    }
}

void http_call_reply(struct http_call *call, int status, struct bytes json)
{
    if (!call->usage || json.len <= MAX_UNCHECKED_REPLY || check_room(call, (int64_t)json.len))
        httpd_reply(call->request, status, TYPE_JSON, json);
}
