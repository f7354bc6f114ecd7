/* Parses what a shell prints for `export -p; pwd`. bash, dash and busybox each quote differently.
 */
#pragma once

#include "lib/util/js.h"

struct exports {
    json_object *variables; /* those that have a value, but for arrays */
    char *directory;
};

#define AUTO_EXPORTS CLEANUP(exports_free)

/* `text` has a NUL after it. False if it is not the whole output. */
bool exports_parse(struct exports *exports, const char *text);
void exports_free(struct exports *exports);
