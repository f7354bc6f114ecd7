/* A form gives the same parts wherever it is split, no part has the delimiter, and what the parser
 * leaves is bounded. */
#include "lib/net/multipart.h"
#include "tests/fuzz/fuzz.h"

#define TYPE "multipart/form-data; boundary=B"
#define DELIMITER "\r\n--B"

/* False at an error. */
static bool drain(struct multipart *parser, struct buf *pending, struct buf *part, struct buf *log)
{
    for (;;) {
        struct bytes rest = buf_bytes(pending);
        struct bytes data;
        struct error err;
        enum multipart_event event = multipart_next(parser, &rest, &data, &err);
        if (event == MULTIPART_ERROR)
            return false;
        if (event == MULTIPART_BEGIN)
            buf_printf(log, "<%s|%s>", parser->name ? parser->name : "-",
                       parser->filename ? parser->filename : "-");
        if (event == MULTIPART_DATA)
            buf_add(part, data.data, data.len);
        if (event == MULTIPART_END) {
            assert(!memmem(buf_text(part), part->len, DELIMITER, strlen(DELIMITER)));
            buf_add(log, buf_text(part), part->len);
            buf_truncate(part, 0);
        }
        assert(event == MULTIPART_MORE || rest.len < pending->len);
        buf_consume(pending, pending->len - rest.len);
        if (event == MULTIPART_MORE) {
            assert(pending->len < MULTIPART_MAX_HEAD);
            return true;
        }
    }
}

static void parse(struct bytes input, size_t step, struct buf *log)
{
    AUTO_MULTIPART struct multipart parser;
    AUTO_BUF struct buf pending = {0};
    AUTO_BUF struct buf part = {0};
    struct error err;
    bool is_valid = multipart_open(&parser, TYPE, &err);
    assert(is_valid);
    for (; is_valid && input.len; input = bytes_after(input, step)) {
        buf_add(&pending, input.data, MIN(step, input.len));
        is_valid = drain(&parser, &pending, &part, log);
    }
    buf_printf(log, "%d %d", is_valid, parser.state == MULTIPART_COMPLETE);
}

void fuzz(struct bytes input)
{
    AUTO_BUF struct buf whole = {0};
    parse(input, input.len, &whole);
    for (size_t step = 1; step < 100; step *= 7) {
        AUTO_BUF struct buf split = {0};
        parse(input, step, &split);
        assert(are_same(buf_bytes(&whole), buf_bytes(&split)));
    }

    AUTO_BUF struct buf type = {0};
    AUTO_MULTIPART struct multipart parser;
    struct error err;
    buf_add(&type, input.data, input.len);
    if (multipart_open(&parser, buf_text(&type), &err))
        assert(strlen(parser.delimiter) <= strlen("\r\n--") + 70);
}
