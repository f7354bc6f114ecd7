/* Each fuzz_NAME.c is a libFuzzer target, with seeds of that name in seeds.py. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <string.h>

#include "lib/util/buf.h"

/* Each target defines this, and asserts what must hold for any input. */
void fuzz(struct bytes input);

static inline bool are_same(struct bytes a, struct bytes b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}
