#include "gateway/core/range.h"

#include <ctype.h>
#include <string.h>

#define UNIT "bytes="
#define NONE (-1)

static int64_t read_number(const char **at)
{
    if (!isdigit((unsigned char)**at))
        return NONE;
    char *end;
    int64_t number = strtoll(*at, &end, 10);
    *at = end;
    return number;
}

enum range_kind range_parse(const char *header, int64_t size, struct range *range)
{
    *range = (struct range){0, size};
    if (!header || strncasecmp(header, UNIT, strlen(UNIT)) != 0)
        return RANGE_WHOLE;
    const char *at = header + strlen(UNIT);
    int64_t first = read_number(&at);
    if (*at++ != '-')
        return RANGE_WHOLE;
    int64_t last = read_number(&at);
    if (*at || (first == NONE && last == NONE) || (last != NONE && last < first))
        return RANGE_WHOLE;
    if (first == NONE) { /* `last` counts the bytes at the end */
        first = size - MIN(last, size);
        last = NONE;
    }
    if (first >= size)
        return RANGE_UNSATISFIABLE;
    *range = (struct range){first, (last == NONE ? size - 1 : MIN(last, size - 1)) - first + 1};
    return RANGE_PART;
}

char *range_describe(enum range_kind kind, const struct range *range, int64_t size)
{
    if (kind == RANGE_WHOLE)
        return NULL;
    if (kind == RANGE_UNSATISFIABLE)
        return mem_printf("bytes */%lld", (long long)size);
    return mem_printf("bytes %lld-%lld/%lld", (long long)range->offset,
                      (long long)(range->offset + range->len - 1), (long long)size);
}
