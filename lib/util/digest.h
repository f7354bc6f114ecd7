/* SHA-256. A digest is written `sha256:HEX`, which is also a blob's id. */
#pragma once

#include "lib/util/buf.h"

#define DIGEST_PREFIX "sha256:"
#define DIGEST_BYTES 32

struct digest {
    char text[72];
};

/* Zero-initialise it. After hasher_finish it is ready for the next input. */
struct hasher {
    struct evp_md_ctx_st *context;
    bool started;
};

#define AUTO_HASHER CLEANUP(hasher_free)

void hasher_add(struct hasher *hasher, const void *data, size_t len);
struct digest hasher_finish(struct hasher *hasher);
void hasher_finish_raw(struct hasher *hasher, unsigned char sum[DIGEST_BYTES]);
void hasher_free(struct hasher *hasher);

struct digest digest_of(struct bytes data);
bool digest_valid(const char *text);

/* The HEX part of a valid digest. */
const char *digest_hex(const char *text);
