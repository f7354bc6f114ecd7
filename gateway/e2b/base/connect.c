#include "gateway/e2b/base/connect.h"

#include <arpa/inet.h>
#include <string.h>

#include "lib/util/js_strict.h"

#define TYPE_STREAM "application/connect+json"
#define PREFIX_BYTES 5
#define FLAG_END 2

const char *connect_code_of(int status)
{
    switch (status) {
    case HTTP_BAD_REQUEST:
    case HTTP_CONTENT_TOO_LARGE:
        return "invalid_argument";
    case HTTP_UNAUTHORIZED:
        return "unauthenticated";
    case HTTP_FORBIDDEN:
        return "permission_denied";
    case HTTP_NOT_FOUND:
        return "not_found";
    case HTTP_CONFLICT:
        return "already_exists";
    case HTTP_PRECONDITION_FAILED:
        return "failed_precondition";
    case HTTP_TOO_MANY_REQUESTS:
    case HTTP_INSUFFICIENT_STORAGE:
        return "resource_exhausted";
    case HTTP_NOT_IMPLEMENTED:
        return "unimplemented";
    case HTTP_BAD_GATEWAY:
    case HTTP_UNAVAILABLE:
        return "unavailable";
    case HTTP_GATEWAY_TIMEOUT:
        return "deadline_exceeded";
    default:
        return "internal";
    }
}

bool connect_take(struct bytes *input, size_t max_len, json_object **message, struct error *err)
{
    *message = NULL;
    if (input->len < PREFIX_BYTES)
        return true;
    uint32_t len;
    memcpy(&len, input->data + 1, sizeof len);
    len = ntohl(len);
    if (*input->data)
        return error_set(err, ERROR_INVALID_JOB, "a message must be uncompressed JSON");
    if (len > max_len)
        return error_set(err, ERROR_TOO_LARGE, "a message is over %zu bytes", max_len);
    if (input->len - PREFIX_BYTES < len)
        return true;
    *message = js_parse_strict((struct bytes){input->data + PREFIX_BYTES, len}, err);
    *input = bytes_after(*input, PREFIX_BYTES + (size_t)len);
    return *message;
}

static void write_envelope(struct httpd_request *request, char flags, json_object *message)
{
    if (!httpd_status(request)) {
        httpd_add_header(request, "X-Accel-Buffering", "no"); /* for nginx */
        httpd_begin(request, HTTP_OK, TYPE_STREAM, HTTPD_UNKNOWN_LENGTH);
    }
    struct bytes text = js_text(message);
    char prefix[PREFIX_BYTES] = {flags};
    uint32_t len = htonl((uint32_t)text.len);
    memcpy(prefix + 1, &len, sizeof len);
    httpd_write(request, (struct bytes){prefix, sizeof prefix});
    httpd_write(request, text);
}

void connect_write(struct httpd_request *request, json_object *message)
{
    write_envelope(request, 0, message);
}

void connect_end(struct httpd_request *request, json_object *error)
{
    AUTO_JS json_object *message = json_object_new_object();
    if (error)
        js_set(message, "error", json_object_get(error));
    write_envelope(request, FLAG_END, message);
    httpd_end(request);
}
