/* GET /files. One job brings a small file. A larger one takes a second, which stores it as a blob.
 */
#include <string.h>

#include "gateway/core/download.h"
#include "gateway/core/range.h"
#include "gateway/e2b/files/private.h"
#include "lib/net/gzip.h"
#include "lib/net/url.h"
#include "lib/util/base64.h"
#include "lib/util/path.h"

/* No reply has a validator, so none can match an If-Range. */
static const char *range_header(const struct e2b_call *call)
{
    return httpd_header(call->request, "If-Range") ? NULL : httpd_header(call->request, "Range");
}

/* HTTP libraries list gzip among others by default, and compression would slow most transfers. */
static bool wants_gzip(const struct e2b_call *call)
{
    const char *accepted = httpd_header(call->request, "Accept-Encoding");
    return accepted && !strcasecmp(accepted, "gzip") && !range_header(call);
}

/* The file is hostile, and this may be the API's origin: a browser must only ever save it. */
static void add_file_headers(const struct e2b_call *call, const json_object *result)
{
    AUTO_BUF struct buf disposition = {0};
    buf_add_text(&disposition, "attachment; filename*=UTF-8''");
    AUTO_FREE char *name = mem_printf("%.255s", path_base(js_str_or(result, "path", "")));
    url_escape(&disposition, name, "");
    httpd_add_header(call->request, "Content-Disposition", disposition.data);
    httpd_add_header(call->request, "Content-Security-Policy", "sandbox; default-src 'none'");
    httpd_add_header(call->request, "Vary", "Accept-Encoding");
}

/* The reply's status, or 0 if it has refused the call. */
static int announce_range(struct e2b_call *call, enum range_kind kind, const struct range *range,
                          int64_t size)
{
    AUTO_FREE char *content_range = range_describe(kind, range, size);
    if (content_range)
        httpd_add_header(call->request, "Content-Range", content_range);
    if (kind != RANGE_UNSATISFIABLE)
        return content_range ? HTTP_PARTIAL_CONTENT : HTTP_OK;
    e2b_refuse(call, HTTP_RANGE_NOT_SATISFIABLE, "the range is beyond the file's %lld bytes",
               (long long)size);
    return 0;
}

static void reply_with(struct e2b_call *call, const json_object *result, int status,
                       struct bytes content)
{
    if (!http_call_hold(call->http, (int64_t)content.len))
        return;
    AUTO_GZIP struct gzip gzip = {0};
    AUTO_BUF struct buf compressed = {0};
    if (wants_gzip(call)) {
        gzip_deflate(&gzip, content, true, &compressed);
        content = buf_bytes(&compressed);
        httpd_add_header(call->request, "Content-Encoding", "gzip");
    }
    add_file_headers(call, result);
    httpd_add_header(call->request, "Accept-Ranges", "bytes");
    httpd_reply(call->request, status, "application/octet-stream", content);
}

static json_object *read_job(const struct e2b_call *call)
{
    AUTO_FREE char *path = httpd_parameter(call->request, "path");
    return files_job(call, "read", path);
}

/* The call's state is the range that was asked for, if any. The file may have changed meanwhile. */
static void on_stored(struct e2b_call *call, json_object *result)
{
    if (!files_check(call, result))
        return;
    struct range *range = call->state;
    int64_t size = js_int(result, "size", 0);
    enum range_kind kind = !range                 ? RANGE_WHOLE
                           : range->offset < size ? RANGE_PART
                                                  : RANGE_UNSATISFIABLE;
    if (kind == RANGE_PART)
        range->len = MIN(range->len, size - range->offset);
    int status = announce_range(call, kind, range, size);
    if (!status)
        return;
    add_file_headers(call, result);
    download_start_whole(call->http, js_str_or(result, "blob", ""), status, wants_gzip(call));
}

static void read_as_blob(struct e2b_call *call, const struct range *range)
{
    json_object *job = read_job(call);
    js_set_bool(job, "as_blob", true);
    if (range) {
        js_set_int(job, "byte_offset", range->offset);
        js_set_int(job, "max_bytes", range->len);
        call->state = memcpy(mem_alloc(sizeof *range), range, sizeof *range);
        call->free_state = free;
    }
    e2b_send(call, job, on_stored);
}

static void on_first_page(struct e2b_call *call, json_object *result)
{
    if (!files_check(call, result))
        return;
    AUTO_BUF struct buf content = {0};
    struct error err;
    if (js_get(result, "entries") ||
        !base64_decode(&content, js_bytes(js_get(result, "content")), &err)) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s is a directory", js_str_or(result, "path", ""));
        return;
    }
    bool is_whole = !js_bool(result, "truncated");
    int64_t len = (int64_t)content.len;
    int64_t size = is_whole ? len : js_int(result, "size", 0);
    struct range range;
    /* A file in /proc has no size until it has been read. */
    enum range_kind kind = range_parse(size < len ? NULL : range_header(call), size, &range);
    if (!is_whole &&
        (kind == RANGE_WHOLE || (kind == RANGE_PART && range.offset + range.len > len))) {
        read_as_blob(call, kind == RANGE_PART ? &range : NULL);
        return;
    }
    int status = announce_range(call, kind, &range, size);
    if (status)
        reply_with(call, result, status,
                   (struct bytes){buf_text(&content) + range.offset, (size_t)range.len});
}

static void on_admitted(struct e2b_call *call)
{
    json_object *job = read_job(call);
    js_set_str(job, "encoding", "base64");
    js_set_int(job, "max_bytes", (int64_t)files_inline_bytes(call));
    e2b_call_end_on_hangup(call);
    e2b_send(call, job, on_first_page);
}

void files_get(struct e2b_call *call)
{
    files_admit(call, "read", on_admitted);
}
