/* HTTP's Range header, of RFC 9110. */
#pragma once

#include "lib/util/mem.h"

enum range_kind { RANGE_WHOLE, RANGE_PART, RANGE_UNSATISFIABLE };

struct range {
    int64_t offset;
    int64_t len;
};

/* A header that is NULL, malformed or has several ranges gives the whole, as the RFC allows. */
enum range_kind range_parse(const char *header, int64_t size, struct range *range);

/* The Content-Range header, to free. NULL for the whole. */
char *range_describe(enum range_kind kind, const struct range *range, int64_t size);
