#include "lib/util/mac.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

#include "lib/util/text.h"

struct mac mac_of(const char *key, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    unsigned char sum[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), key, (int)strlen(key), (unsigned char *)text, strlen(text), sum, NULL))
        abort();
    struct mac mac;
    text_hex(mac.text, sum, MAC_DIGITS / 2);
    return mac;
}

bool secret_equal(const char *secret, const char *guess)
{
    size_t len = strlen(secret);
    return guess && strlen(guess) == len && CRYPTO_memcmp(secret, guess, len) == 0;
}
