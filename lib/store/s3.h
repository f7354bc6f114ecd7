/* Requests to one S3 bucket: signed, tried again after passing faults, on connections that are
 * kept. Every call blocks, and any thread may make one. */
#pragma once

#include "lib/fs/spool.h"
#include "lib/net/http.h"
#include "lib/store/s3_bucket.h"

struct s3 {
    struct s3_bucket bucket;
    int64_t tries;
    double timeout_sec;
    struct http_pool clients;
};

struct s3_call {
    struct s3 *s3;
    const char *method;
    const char *key;    /* as for s3_bucket_url */
    const char *query;  /* likewise */
    const char *header; /* one more, or NULL */

    /* The body of a PUT or POST: `data`, or else `len` bytes of `spool` from `offset`. */
    struct bytes data;
    struct spool *spool;
    int64_t offset;
    int64_t len;

    bool streamed;    /* return at the start of a good reply, and let the caller read on */
    size_t max_reply; /* else the longest reply; 0 for a few MiB */

    struct http *http; /* has the reply */
    int64_t failures;
    int64_t sent;
};

#define AUTO_S3_CALL CLEANUP(s3_call_end)

/* Succeeds with a reply of 2xx. A missing key or upload is NOT_FOUND, and an unmet condition is
 * CONFLICT. No error quotes a credential, a query, or the server's own sentences. */
bool s3_perform(struct s3_call *call, struct error *err);

/* Counts a failure and pauses. False, with no pause, once the call has had all its tries. */
bool s3_back_off(struct s3_call *call);
void s3_call_end(struct s3_call *call);

/* Makes a spool's bytes the object. A large one goes in parts, which are removed if it fails. */
bool s3_upload(struct s3 *s3, const char *key, struct spool *spool, struct error *err);
