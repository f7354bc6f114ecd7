#pragma once

#include <stddef.h>
#include <stdint.h>

/* Writes `size` - 1 random hex digits and a NUL. Returns `out`. */
char *token_make(char *out, size_t size);

uint64_t token_number(void); /* random */
