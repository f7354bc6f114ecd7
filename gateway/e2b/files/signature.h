/* The signature of a file's URL: the SHA-256 of PATH:OPERATION:USER:TOKEN, and :EXPIRY if it has
 * one. */
#pragma once

#include "gateway/e2b/base/identity.h"
#include "lib/util/digest.h"

struct signature {
    unsigned char sum[DIGEST_BYTES];
    struct hasher start; /* of the text before the token, so that its length costs only once */
    char end[24];        /* the text after the token */

    /* Empty until signatures_match has found them. */
    char sandbox_id[SANDBOX_ID_SIZE];
    char key_id[KEY_ID_SIZE];
};

/* The parts of a URL, each empty if it is missing. */
struct signed_url {
    const char *signature, *path, *operation, *user, *expiry;
};

/* NULL on success, or else why it cannot be valid at that time. Free it either way. */
const char *signature_read(struct signature *signature, const struct signed_url *url,
                           int64_t now_sec);
void signature_free(struct signature *signature);

bool signature_has_token(const struct signature *signature, const char *token);

/* Tries the token of each key for each of its tenant's sandboxes. `keys` is as from keys_load, and
 * `ids` has an array for each tenant. It only reads those, on any thread. */
void signatures_match(struct signature *const *signatures, size_t count, const json_object *keys,
                      const json_object *ids);
