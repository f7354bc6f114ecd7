/* Builds bwrap's command line, as a JSON array of strings. */
#pragma once

#include "lib/util/js.h"

#define ADD(args, ...) args_add(args, (const char *[]){__VA_ARGS__, NULL})

static inline void args_add(json_object *args, const char *const *words)
{
    for (; *words; words++)
        js_push_str(args, *words);
}
