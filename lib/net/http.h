/* A blocking HTTP client on libcurl: one request at a time, with connection reuse. The caller
 * drives it step by step, which gives backpressure on the response. It ignores proxies in the
 * environment and follows no redirect. */
#pragma once

#include <pthread.h>

#include "lib/net/url.h"
#include "lib/util/buf.h"

struct http {
    CURL *easy;      /* for further options, between http_begin and the first step */
    struct buf body; /* received but not yet consumed; a step adds under 512 KiB */
    bool ended;
    CURLcode result; /* valid once `ended` is set */

    CURLM *multi;
    struct curl_slist *headers;
    bool started;
    bool paused;
    size_t step_bytes;
};

#define AUTO_HTTP CLEANUP(http_cleanup)

struct http *http_new(void);

/* Prepares a GET, replacing any earlier request. It times out if no byte moves for `stall_sec`. */
void http_begin(struct http *http, const char *url, double stall_sec);
void http_add_header(struct http *http, const char *format, ...) PRINTF_LIKE(2, 3);

/* Advances the request, waiting 100 ms at most. */
void http_step(struct http *http);

/* Steps until `body` is not empty or the request has ended. */
void http_fill(struct http *http);

/* These are valid once http_fill would return. */
int http_status(const struct http *http);
int64_t http_length(const struct http *http);                       /* -1 if unknown */
const char *http_header(const struct http *http, const char *name); /* valid until the next call */

/* Describes `result`. It never quotes the URL. */
const char *http_strerror(const struct http *http);

void http_cleanup(struct http **slot);

/* A thread-safe pool of idle clients and their connections. Initialise `lock`. */
struct http_pool {
    pthread_mutex_t lock;
    struct http *idle[16];
    size_t idle_count;
};

struct http *http_pool_get(struct http_pool *pool);
void http_pool_put(struct http_pool *pool, struct http *http); /* accepts NULL */
void http_pool_free(struct http_pool *pool);
