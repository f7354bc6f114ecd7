#include "lib/net/upgrade.h"

#include <string.h>

#include "lib/util/text.h"

#define MAX_BYTES ((size_t)(32 * KIB)) /* of the headers, and of an error body */
#define READ_SIZE ((size_t)(4 * KIB))

static bool send_all(struct transport *transport, struct bytes data, int64_t deadline_ms,
                     struct error *err)
{
    for (;;) {
        struct io_result step = transport_write(transport, data);
        data = bytes_after(data, step.len);
        if (!data.len)
            return true;
        if (!transport_wait(transport, step, deadline_ms, err))
            return false;
    }
}

static bool read_more(struct transport *transport, int64_t deadline_ms, struct error *err)
{
    if (transport->raw_input.len >= MAX_BYTES)
        return error_set(err, ERROR_SYSTEM, "the response is too long");
    for (;;) {
        struct io_result step = transport_read(transport, &transport->raw_input, READ_SIZE);
        if (step.len)
            return true;
        if (!transport_wait(transport, step, deadline_ms, err))
            return false;
    }
}

/* Appends the complete chunks of a chunked body. Returns whether it saw the last. */
static bool decode_chunks(struct buf *from, struct buf *body)
{
    for (const char *line_end; (line_end = strstr(buf_text(from), "\r\n"));) {
        size_t len = MIN(strtoul(from->data, NULL, 16), MAX_BYTES);
        size_t start = (size_t)(line_end - from->data) + 2;
        if (!len || from->len < start + len + 2)
            return !len;
        buf_add(body, from->data + start, len);
        buf_consume(from, start + len + 2);
    }
    return false;
}

static void read_error_body(struct transport *transport, int64_t deadline_ms,
                            struct upgrade_reply *reply)
{
    AUTO_FREE char *encoding = upgrade_header(reply, "Transfer-Encoding");
    AUTO_FREE char *length = upgrade_header(reply, "Content-Length");
    size_t expected = length ? strtoul(length, NULL, 10) : SIZE_MAX;
    struct error unused;
    while (encoding ? !decode_chunks(&transport->raw_input, &reply->body)
                    : transport->raw_input.len < expected)
        if (reply->body.len >= MAX_BYTES || !read_more(transport, deadline_ms, &unused))
            break;
    if (!encoding)
        buf_add(&reply->body, transport->raw_input.data, transport->raw_input.len);
}

bool upgrade_request(struct transport *transport, struct bytes request, int64_t deadline_ms,
                     struct upgrade_reply *reply, struct error *err)
{
    if (!send_all(transport, request, deadline_ms, err))
        return false;
    const char *end;
    while (!(end = strstr(buf_text(&transport->raw_input), "\r\n\r\n")))
        if (!read_more(transport, deadline_ms, err))
            return false;
    buf_add(&reply->head, transport->raw_input.data, (size_t)(end - transport->raw_input.data) + 4);
    buf_consume(&transport->raw_input, reply->head.len);

    if (text_starts(reply->head.data, "HTTP/1."))
        reply->status = (int)strtol(reply->head.data + strlen("HTTP/1.1"), NULL, 10);
    if (reply->status < 100 || reply->status > 599)
        return error_set(err, ERROR_SYSTEM, "the response is not HTTP");
    if (reply->status >= 300)
        read_error_body(transport, deadline_ms, reply);
    return true;
}

char *upgrade_header(const struct upgrade_reply *reply, const char *name)
{
    AUTO_FREE char *start = mem_printf("\r\n%s:", name);
    const char *value = strcasestr(buf_text(&reply->head), start);
    if (!value)
        return NULL;
    value += strlen(start);
    value += strspn(value, " \t");
    return mem_strndup(value, strcspn(value, "\r"));
}

void upgrade_reply_free(struct upgrade_reply *reply)
{
    buf_free(&reply->head);
    buf_free(&reply->body);
}
