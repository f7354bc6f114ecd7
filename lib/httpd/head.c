/* A request's line and headers. They are copied, as the library's go with the connection. */
#include <string.h>

#include "lib/httpd/private.h"
#include "lib/net/url.h"

#define MAX_LENGTH_DIGITS 18
#define TOKEN_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

struct header_copy {
    struct buf *headers;
    const char *flaw;
};

static bool is_token(const char *text)
{
    return *text && !text[strspn(text, TOKEN_CHARS)];
}

static bool has_space_or_control(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text <= ' ' || *text == 0x7F)
            return true;
    return false;
}

/* Version 0.9.75 of the library lets a bare CR through. It also adds a continuation line to the
 * header's name, in a copy behind the value, and so could make a Content-Length of another one. */
static enum MHD_Result copy_header(void *arg, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    struct header_copy *copy = arg;
    if (!is_token(name) || (value && (strchr(value, '\r') || (uintptr_t)value < (uintptr_t)name)))
        copy->flaw = "a header must be a name, a colon and a value, on one line";
    else if (strcasecmp(name, "Host") == 0 && headers_get(copy->headers, name))
        copy->flaw = "a request may have only one Host";
    else
        headers_add(copy->headers, name, value ? value : "");
    return MHD_YES;
}

/* A proxy in front might read an ambiguous length otherwise, and so let a request be smuggled. */
static const char *read_length(struct httpd_request *request)
{
    const char *length = httpd_header(request, "Content-Length");
    const char *coding = httpd_header(request, "Transfer-Encoding");
    size_t count = 0;
    HEADERS_EACH (name, &request->headers)
        count += !strcasecmp(name, "Content-Length") || !strcasecmp(name, "Transfer-Encoding");
    if (count > 1)
        return "a request may have only one Content-Length or Transfer-Encoding";
    if (coding && strcasecmp(coding, "chunked") != 0)
        return "Transfer-Encoding must be chunked";
    size_t digits = length ? strspn(length, "0123456789") : 0;
    if (length && (!digits || digits > MAX_LENGTH_DIGITS || length[digits]))
        return "Content-Length must be a number";
    request->length = coding ? HTTPD_UNKNOWN_LENGTH : length ? strtoll(length, NULL, 10) : 0;
    return NULL;
}

const char *head_read(struct httpd_request *request, const char *method)
{
    request->method = mem_strdup(method);
    struct header_copy copy = {&request->headers};
    MHD_get_connection_values(request->connection->handle, MHD_HEADER_KIND, copy_header, &copy);
    if (!is_token(method) || has_space_or_control(request->target))
        copy.flaw = "the method and the target must have no space or control character";
    AUTO_FREE char *path = mem_strndup(request->target, strcspn(request->target, "?"));
    request->path = *path == '/' ? url_unescape(path, false) : NULL;
    if (request->path)
        return copy.flaw ? copy.flaw : read_length(request);
    request->path = mem_strdup("");
    return "the path must start with a slash, and have no %00";
}

const char *httpd_method(const struct httpd_request *request)
{
    return request->method;
}

const char *httpd_target(const struct httpd_request *request)
{
    return request->target;
}

const char *httpd_path(const struct httpd_request *request)
{
    return request->path;
}

const char *httpd_header(const struct httpd_request *request, const char *name)
{
    return headers_get(&request->headers, name);
}

const struct buf *httpd_headers(const struct httpd_request *request)
{
    return &request->headers;
}

int64_t httpd_length(const struct httpd_request *request)
{
    return request->length;
}

char *httpd_parameter(const struct httpd_request *request, const char *name)
{
    AUTO_FREE char *target = mem_strdup(request->target);
    char *rest = target;
    strsep(&rest, "?");
    for (char *pair; (pair = strsep(&rest, "&"));) {
        char *value =
            strcmp(strsep(&pair, "="), name) == 0 && pair ? url_unescape(pair, true) : NULL;
        if (value)
            return value;
    }
    return mem_strdup("");
}
