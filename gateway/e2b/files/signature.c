#include "gateway/e2b/files/signature.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/text.h"

#define VERSION "v1_"
#define MAX_EXPIRY_DIGITS 18

/* With a colon in the user, one URL's text could be split to give another path and operation. */
const char *signature_read(struct signature *signature, const struct signed_url *url,
                           int64_t now_sec)
{
    *signature = (struct signature){0};
    AUTO_BUF struct buf sum = {0};
    struct error unused;
    const char *digits = url->expiry + (*url->expiry == '-');
    if (!*url->signature)
        return "the request has no X-Access-Token and no signature";
    if (!text_starts(url->signature, VERSION) ||
        !base64_decode(&sum, bytes_of(url->signature + strlen(VERSION)), &unused) ||
        sum.len != DIGEST_BYTES || strchr(url->user, ':') || strlen(digits) > MAX_EXPIRY_DIGITS ||
        digits[strspn(digits, "0123456789")])
        return "invalid signature";
    if (*url->expiry && strtoll(url->expiry, NULL, 10) < now_sec)
        return "signature is already expired";
    memcpy(signature->sum, sum.data, DIGEST_BYTES);
    AUTO_FREE char *start = mem_printf("%s:%s:%s:", url->path, url->operation, url->user);
    hasher_add(&signature->start, start, strlen(start));
    if (*url->expiry)
        snprintf(signature->end, sizeof signature->end, ":%s", url->expiry);
    return NULL;
}

void signature_free(struct signature *signature)
{
    hasher_free(&signature->start);
}

static bool is_signed_with(const struct signature *signature, const char *token,
                           EVP_MD_CTX *scratch)
{
    unsigned char sum[DIGEST_BYTES];
    return EVP_MD_CTX_copy_ex(scratch, signature->start.context) &&
           EVP_DigestUpdate(scratch, token, strlen(token)) &&
           EVP_DigestUpdate(scratch, signature->end, strlen(signature->end)) &&
           EVP_DigestFinal_ex(scratch, sum, NULL) &&
           CRYPTO_memcmp(sum, signature->sum, sizeof sum) == 0;
}

bool signature_has_token(const struct signature *signature, const char *token)
{
    EVP_MD_CTX *scratch = EVP_MD_CTX_new();
    bool is_signed = scratch && is_signed_with(signature, token, scratch);
    EVP_MD_CTX_free(scratch);
    return is_signed;
}

static void try_token(struct signature *const *signatures, size_t count, const struct api_key *key,
                      const char *sandbox_id, EVP_MD_CTX *scratch)
{
    struct e2b_token token = e2b_token_of(key, sandbox_id);
    for (size_t i = 0; i < count; i++) {
        struct signature *signature = signatures[i];
        if (*signature->key_id || !is_signed_with(signature, token.text, scratch))
            continue;
        snprintf(signature->sandbox_id, sizeof signature->sandbox_id, "%s", sandbox_id);
        snprintf(signature->key_id, sizeof signature->key_id, "%s", key->id);
    }
}

void signatures_match(struct signature *const *signatures, size_t count, const json_object *keys,
                      const json_object *ids)
{
    EVP_MD_CTX *scratch = EVP_MD_CTX_new();
    if (!scratch)
        abort();
    JS_EACH (record, keys) {
        const json_object *own = js_get(ids, js_str_or(record.value, "tenant", ""));
        struct api_key key = api_key_read(own ? record.value : NULL);
        for (size_t i = 0; key.id && key.token_secret && i < js_len(own); i++)
            try_token(signatures, count, &key, js_str_at(own, i), scratch);
    }
    EVP_MD_CTX_free(scratch);
}
