#pragma once

#include "lib/util/js.h"

/* Prints an array of objects in columns. `headings` ends with NULL, and `keys` is as long. */
void print_table(const json_object *rows, const char *const *headings, const char *const *keys);
