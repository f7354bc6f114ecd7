#include "lib/net/http_response.h"

#include <ctype.h>
#include <string.h>

#include "lib/util/text.h"

#define DIGITS "0123456789"
#define TOKEN_CHARS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"
#define MAX_NUMBER_DIGITS 15
#define MAX_HEADERS 256 /* callers search them once for each */

static bool read_status(struct http_response *response, const char *line, struct error *err)
{
    const char *code = text_starts(line, "HTTP/1.") && line[7] && line[8] == ' ' ? line + 9 : "";
    if (strspn(code, DIGITS) != 3 || *code < '1' || *code > '5')
        return error_set(err, ERROR_SYSTEM, "the response is not HTTP");
    response->status = (int)strtol(code, NULL, 10);
    response->length = -1;
    response->state = RESPONSE_HEADERS;
    buf_truncate(&response->headers, 0);
    response->header_count = 0;
    return true;
}

static bool read_header(struct http_response *response, char *line, struct error *err)
{
    char *colon = line + strspn(line, TOKEN_CHARS);
    if (colon == line || *colon != ':')
        return error_set(err, ERROR_SYSTEM, "the response has a malformed header");
    if (++response->header_count > MAX_HEADERS)
        return error_set(err, ERROR_SYSTEM, "the response has over %d headers", MAX_HEADERS);
    *colon = '\0';
    char *value = colon + 1 + strspn(colon + 1, " \t");
    for (size_t len = strlen(value); len && isblank((unsigned char)value[len - 1]);)
        value[--len] = '\0';
    headers_add(&response->headers, line, value);
    if (strcasecmp(line, "Content-Length") != 0)
        return true;
    size_t digits = strspn(value, DIGITS);
    int64_t length = strtoll(value, NULL, 10);
    if (!digits || digits > MAX_NUMBER_DIGITS || value[digits] ||
        (response->length >= 0 && response->length != length))
        return error_set(err, ERROR_SYSTEM, "the response has a malformed Content-Length");
    response->length = length;
    return true;
}

static bool end_head(struct http_response *response, struct error *err)
{
    const char *coding = headers_get(&response->headers, "Transfer-Encoding");
    int status = response->status;
    if (coding && strcasecmp(coding, "chunked") != 0)
        return error_set(err, ERROR_SYSTEM, "the response's Transfer-Encoding is not chunked");
    response->length = coding ? -1 : response->length;
    response->left = response->length;
    if (status < 200 && status != HTTP_SWITCHING)
        response->state = RESPONSE_STATUS_LINE;
    else if (status < 200 || status == 204 || status == 304 || response->answers_head ||
             !response->length)
        response->state = RESPONSE_COMPLETE;
    else if (coding)
        response->state = RESPONSE_CHUNK_SIZE;
    else
        response->state = response->length < 0 ? RESPONSE_BODY_UNTIL_CLOSE : RESPONSE_SIZED_BODY;
    return true;
}

static bool read_chunk_line(struct http_response *response, const char *line, struct error *err)
{
    size_t digits = strspn(line, DIGITS "abcdefABCDEF");
    if (response->state == RESPONSE_CHUNK_END && !*line) {
        response->state = RESPONSE_CHUNK_SIZE;
        return true;
    }
    if (response->state == RESPONSE_CHUNK_END || !digits || digits > MAX_NUMBER_DIGITS ||
        !strchr("; \t", line[digits]))
        return error_set(err, ERROR_SYSTEM, "the response has a malformed chunk");
    response->left = strtoll(line, NULL, 16);
    response->state = response->left ? RESPONSE_CHUNK : RESPONSE_COMPLETE;
    return true;
}

static bool read_line(struct http_response *response, struct bytes text, struct error *err)
{
    text.len -= text.len && text.data[text.len - 1] == '\r';
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl((unsigned char)text.data[i]) && text.data[i] != '\t')
            return error_set(err, ERROR_SYSTEM, "the response is not HTTP");
    AUTO_FREE char *line = mem_strndup(text.data, text.len);
    if (response->state == RESPONSE_STATUS_LINE)
        return read_status(response, line, err);
    if (response->state == RESPONSE_HEADERS)
        return *line ? read_header(response, line, err) : end_head(response, err);
    return read_chunk_line(response, line, err);
}

static void take_body(struct http_response *response, struct bytes *input, struct bytes *body)
{
    *body = *input;
    if (response->state != RESPONSE_BODY_UNTIL_CLOSE) {
        body->len = MIN(body->len, (size_t)response->left);
        response->left -= (int64_t)body->len;
    }
    *input = bytes_after(*input, body->len);
    if (!response->left)
        response->state =
            response->state == RESPONSE_CHUNK ? RESPONSE_CHUNK_END : RESPONSE_COMPLETE;
}

enum response_step http_response_read(struct http_response *response, struct bytes *input,
                                      struct bytes *body, struct error *err)
{
    *body = bytes_of("");
    if (!input->len)
        return RESPONSE_NEEDS_INPUT;
    if (response->state == RESPONSE_SIZED_BODY || response->state == RESPONSE_CHUNK ||
        response->state == RESPONSE_BODY_UNTIL_CLOSE) {
        take_body(response, input, body);
        return RESPONSE_ADVANCED;
    }
    size_t room = MAX_RESPONSE_HEAD - (http_response_has_head(response) ? 0 : response->head_bytes);
    const char *end = memchr(input->data, '\n', MIN(input->len, room));
    if (!end && input->len < room)
        return RESPONSE_NEEDS_INPUT;
    if (!end) {
        error_set(err, ERROR_SYSTEM, "the response's head, or a line, is over %zu bytes",
                  MAX_RESPONSE_HEAD);
        return RESPONSE_MALFORMED;
    }
    struct bytes line = {input->data, (size_t)(end - input->data)};
    response->head_bytes += line.len + 1;
    *input = bytes_after(*input, line.len + 1);
    return read_line(response, line, err) ? RESPONSE_ADVANCED : RESPONSE_MALFORMED;
}

bool http_response_has_head(const struct http_response *response)
{
    return response->state > RESPONSE_HEADERS;
}

void http_response_free(struct http_response *response)
{
    buf_free(&response->headers);
}
