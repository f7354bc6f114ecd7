#include "lib/net/upgrade.h"

#define MAX_BODY ((size_t)(32 * KIB))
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
    for (;;) {
        struct io_result step = transport_read(transport, &transport->raw_input, READ_SIZE);
        if (step.len)
            return true;
        if (!transport_wait(transport, step, deadline_ms, err))
            return false;
    }
}

static bool advance(struct transport *transport, int64_t deadline_ms, struct upgrade_reply *reply,
                    struct error *err)
{
    struct bytes input = buf_bytes(&transport->raw_input);
    struct bytes body;
    enum response_step step = http_response_read(&reply->response, &input, &body, err);
    buf_add(&reply->body, body.data, body.len);
    buf_consume(&transport->raw_input, transport->raw_input.len - input.len);
    return step == RESPONSE_ADVANCED ||
           (step == RESPONSE_NEEDS_INPUT && read_more(transport, deadline_ms, err));
}

bool upgrade_request(struct transport *transport, struct bytes request, int64_t deadline_ms,
                     struct upgrade_reply *reply, struct error *err)
{
    if (!send_all(transport, request, deadline_ms, err))
        return false;
    while (!http_response_has_head(&reply->response))
        if (!advance(transport, deadline_ms, reply, err))
            return false;
    struct error unused;
    while (reply->response.status >= 300 && reply->response.state != RESPONSE_COMPLETE &&
           reply->body.len < MAX_BODY)
        if (!advance(transport, deadline_ms, reply, &unused))
            break;
    return true;
}

char *upgrade_header(const struct upgrade_reply *reply, const char *name)
{
    return mem_strdup(headers_get(&reply->response.headers, name));
}

void upgrade_reply_free(struct upgrade_reply *reply)
{
    http_response_free(&reply->response);
    buf_free(&reply->body);
}
