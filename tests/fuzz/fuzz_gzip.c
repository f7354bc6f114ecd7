/* Inflating gives no more at a step than was asked for, and undoes deflating. */
#include "lib/net/gzip.h"
#include "tests/fuzz/fuzz.h"

#define STEP 1000

/* Whether it is whole and valid. */
static bool inflate_all(struct bytes input, struct buf *out)
{
    AUTO_GZIP struct gzip gzip = {0};
    struct error err;
    for (size_t added = STEP; added == STEP;) {
        size_t before = out->len;
        if (!gzip_inflate(&gzip, &input, out, STEP, &err))
            return false;
        added = out->len - before;
        assert(added == STEP || (added < STEP && !input.len));
    }
    return gzip.is_complete;
}

void fuzz(struct bytes input)
{
    AUTO_BUF struct buf out = {0};
    inflate_all(input, &out);

    AUTO_GZIP struct gzip gzip = {0};
    AUTO_BUF struct buf compressed = {0};
    gzip_deflate(&gzip, input, true, &compressed);
    buf_truncate(&out, 0);
    assert(inflate_all(buf_bytes(&compressed), &out) && are_same(buf_bytes(&out), input));
    assert(!inflate_all((struct bytes){compressed.data, compressed.len - 1}, &out));
}
