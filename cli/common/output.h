/* Text for people to read. Control characters are always escaped, so that text from a sandbox or
 * a job cannot inject terminal sequences. */
#pragma once

#include "lib/util/js.h"

/* Appends a heading, then one line for each field of a job or result. */
void format_fields(struct buf *out, const char *heading, json_object *record);

void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
void print_json(json_object *value);

struct column {
    const char *heading; /* NULL ends a list */
    const char *key;
};

#define COLUMNS(...) ((const struct column[]){__VA_ARGS__, {0}})

/* Prints an array of objects as a table. */
void print_table(const json_object *rows, const struct column *columns);
