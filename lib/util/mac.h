/* Message authentication codes, and the comparison of secrets. */
#pragma once

#include "lib/util/mem.h"

#define MAC_DIGITS 32

struct mac {
    char text[MAC_DIGITS + 1];
};

/* The first 128 bits of the text's HMAC-SHA-256, in hex. */
struct mac mac_of(const char *key, const char *format, ...) PRINTF_LIKE(2, 3);

/* Its time does not depend on how much of `guess` is right. `guess` may be NULL. */
bool secret_equal(const char *secret, const char *guess);
