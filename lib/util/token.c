#include "lib/util/token.h"

#include <sys/random.h>

#include "lib/util/mem.h"

char *token_make(char *out, size_t size)
{
    if (getrandom(out, size, 0) != (ssize_t)size)
        abort();
    for (size_t i = 0; i + 1 < size; i++)
        out[i] = "0123456789abcdef"[out[i] & 15];
    out[size - 1] = '\0';
    return out;
}

uint64_t token_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != (ssize_t)sizeof number)
        abort();
    return number;
}
