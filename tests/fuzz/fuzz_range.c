/* A Range header gives bytes that the object has, and its Content-Range asks for the same again. */
#include "gateway/core/range.h"
#include "tests/fuzz/fuzz.h"

static void check(const char *header, int64_t size)
{
    struct range range;
    enum range_kind kind = range_parse(header, size, &range);
    AUTO_FREE char *described = range_describe(kind, &range, size);
    assert((kind == RANGE_WHOLE) == !described);
    assert(range.offset >= 0 && range.len >= 0 && range.len <= size - range.offset);
    if (kind != RANGE_PART) {
        assert(range.offset == 0 && range.len == size);
        return;
    }
    assert(range.len > 0);
    const char *span = strchr(described, ' ') + 1;
    AUTO_FREE char *again = mem_printf("bytes=%.*s", (int)strcspn(span, "/"), span);
    struct range same;
    assert(range_parse(again, size, &same) == RANGE_PART);
    assert(same.offset == range.offset && same.len == range.len);
}

void fuzz(struct bytes input)
{
    static const int64_t sizes[] = {0, 1, 1000, INT64_MAX};
    AUTO_FREE char *header = mem_strndup(input.data, input.len);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check(header, sizes[i]);
}
