#include "guest/snapshot/hash.h"

#include <string.h>
#include <sys/random.h>

static uint64_t key[8];

void hash_init(void)
{
    if (getrandom(key, sizeof key, 0) != sizeof key)
        abort();
}

static uint64_t multiply(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_number(uint64_t seed, uint64_t number)
{
    uint64_t hash = multiply(multiply(seed ^ key[0], number ^ key[1]) ^ key[2], key[3]);
    return hash ? hash : 1;
}

/* Two lanes, so that their multiplications overlap. */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t len)
{
    uint64_t left = seed ^ key[4];
    uint64_t right = len ^ key[5];
    uint64_t words[4];
    for (size_t at = 0; at < len; at += sizeof words) {
        if (len - at >= sizeof words)
            memcpy(words, (const char *)data + at, sizeof words);
        else
            memcpy(memset(words, 0, sizeof words), (const char *)data + at, len - at);
        left = multiply(words[0] ^ key[6], words[1] ^ left);
        right = multiply(words[2] ^ key[7], words[3] ^ right);
    }
    return hash_number(left, right);
}

uint64_t hash_random(void)
{
    static uint64_t count;
    return hash_number(0, ++count);
}
