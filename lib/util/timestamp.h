/* RFC 3339 times, as milliseconds since 1970. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TIMESTAMP_SIZE 40

bool timestamp_parse(const char *text, int64_t *ms);

/* Writes UTC with milliseconds, and returns `out`. */
const char *timestamp_format(char out[TIMESTAMP_SIZE], int64_t ms);
