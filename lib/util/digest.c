#include "lib/util/digest.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#include "lib/util/text.h"

/* Looking the algorithm up costs more than hashing a job, so it is done once. */
static EVP_MD *sha256;

static void fetch_algorithm(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

void hasher_add(struct hasher *hasher, const void *data, size_t len)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!hasher->started) {
        pthread_once(&once, fetch_algorithm);
        if (!hasher->context)
            hasher->context = EVP_MD_CTX_new();
        if (!hasher->context || !EVP_DigestInit_ex(hasher->context, sha256, NULL))
            abort();
        hasher->started = true;
    }
    if (!EVP_DigestUpdate(hasher->context, data, len))
        abort();
}

void hasher_finish_raw(struct hasher *hasher, unsigned char sum[DIGEST_BYTES])
{
    hasher_add(hasher, "", 0);
    if (!EVP_DigestFinal_ex(hasher->context, sum, NULL))
        abort();
    hasher->started = false;
}

struct digest hasher_finish(struct hasher *hasher)
{
    unsigned char sum[DIGEST_BYTES];
    struct digest digest = {DIGEST_PREFIX};
    hasher_finish_raw(hasher, sum);
    text_hex(digest.text + strlen(DIGEST_PREFIX), sum, sizeof sum);
    return digest;
}

void hasher_free(struct hasher *hasher)
{
    EVP_MD_CTX_free(hasher->context);
    *hasher = (struct hasher){0};
}

struct digest digest_of(struct bytes data)
{
    AUTO_HASHER struct hasher hasher = {0};
    hasher_add(&hasher, data.data, data.len);
    return hasher_finish(&hasher);
}

bool digest_valid(const char *text)
{
    if (!text || !text_starts(text, DIGEST_PREFIX))
        return false;
    const char *hex = digest_hex(text);
    size_t len = strspn(hex, "0123456789abcdef");
    return len == (size_t)2 * DIGEST_BYTES && !hex[len];
}

const char *digest_hex(const char *text)
{
    return text + strlen(DIGEST_PREFIX);
}
