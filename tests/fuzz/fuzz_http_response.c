/* A response parses alike wherever it is split, and no header that is passed on can add a line. */
#include "lib/net/http_response.h"
#include "tests/fuzz/fuzz.h"

struct parsed {
    struct http_response response;
    struct buf body;
    enum response_step last;
};

static void parse(struct parsed *parsed, struct bytes all, size_t part_len)
{
    AUTO_BUF struct buf pending = {0};
    struct error err;
    for (parsed->last = RESPONSE_NEEDS_INPUT;
         parsed->last != RESPONSE_MALFORMED && parsed->response.state != RESPONSE_COMPLETE;) {
        if (parsed->last == RESPONSE_NEEDS_INPUT) {
            assert(pending.len < MAX_RESPONSE_HEAD);
            if (!all.len)
                return;
            buf_add(&pending, all.data, MIN(all.len, part_len));
            all = bytes_after(all, part_len);
        }
        struct bytes input = buf_bytes(&pending);
        struct bytes body;
        parsed->last = http_response_read(&parsed->response, &input, &body, &err);
        assert(parsed->last != RESPONSE_ADVANCED || input.len < pending.len);
        buf_add(&parsed->body, body.data, body.len);
        buf_consume(&pending, pending.len - input.len);
    }
}

void fuzz(struct bytes input)
{
    struct parsed both[2] = {0};
    parse(&both[0], input, SIZE_MAX);
    parse(&both[1], input, 1 + input.len % 7);
    const struct http_response *response = &both[0].response;
    assert(both[0].last == both[1].last && response->state == both[1].response.state);
    assert(are_same(buf_bytes(&both[0].body), buf_bytes(&both[1].body)));
    assert(are_same(buf_bytes(&response->headers), buf_bytes(&both[1].response.headers)));
    assert(response->headers.len <= MAX_RESPONSE_HEAD);
    assert(response->length < 0 || both[0].body.len <= (size_t)response->length);
    HEADERS_EACH (name, &response->headers)
        assert(*name && !strpbrk(name, "\r\n: ") && !strpbrk(headers_next(name), "\r\n"));
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        http_response_free(&both[i].response);
        buf_free(&both[i].body);
    }
}
