/* A stream of Connect's envelopes gives the same bounded messages wherever it is split. */
#include "gateway/e2b/base/connect.h"
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"

#define PREFIX_BYTES 5
#define MAX_MESSAGE 300

/* Appends each message to `out`, and then the error if there is one. */
static void parse(struct bytes all, size_t part_len, struct buf *out)
{
    AUTO_BUF struct buf pending = {0};
    for (;;) {
        struct bytes input = buf_bytes(&pending);
        AUTO_JS json_object *message = NULL;
        struct error err;
        if (!connect_take(&input, MAX_MESSAGE, &message, &err)) {
            assert(!message && *err.message);
            buf_add_text(out, err.message);
            return;
        }
        size_t taken = pending.len - input.len;
        if (message) {
            assert(taken > PREFIX_BYTES && taken <= PREFIX_BYTES + MAX_MESSAGE);
            assert(json_object_is_type(message, json_type_object) && utf8_valid(js_text(message)));
            buf_printf(out, "%s\n", js_text(message).data);
            buf_consume(&pending, taken);
            continue;
        }
        assert(!taken && pending.len < PREFIX_BYTES + MAX_MESSAGE);
        if (!all.len)
            return;
        buf_add(&pending, all.data, MIN(all.len, part_len));
        all = bytes_after(all, part_len);
    }
}

void fuzz(struct bytes input)
{
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf split = {0};
    parse(input, SIZE_MAX, &whole);
    parse(input, 1 + input.len % 7, &split);
    assert(are_same(buf_bytes(&whole), buf_bytes(&split)));
}
