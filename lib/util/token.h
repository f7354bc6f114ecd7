#pragma once

#include <stddef.h>

/* Writes `size` - 1 random hex digits and a NUL. Returns `out`. */
char *token_make(char *out, size_t size);
