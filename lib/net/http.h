/* An HTTP client on libcurl that makes one request at a time, and keeps its connections between
 * them. The caller drives it step by step, so a reply is read only as fast as it is used. It takes
 * no proxy from the environment and follows no redirect. Steps block. */
#pragma once

#include <pthread.h>

#include "lib/net/url.h"
#include "lib/util/buf.h"

struct http {
    CURL *easy;      /* for further options, between http_begin and the first step */
    struct buf body; /* what has come and was not consumed; a step adds under 512 KiB */
    bool ended;
    CURLcode result; /* once it has ended */

    CURLM *multi;
    struct curl_slist *headers;
    bool started;
    bool paused;
    size_t step_bytes;
};

#define AUTO_HTTP CLEANUP(http_cleanup)

struct http *http_new(void);

/* Prepares a GET in place of the last request. It fails if no byte moves for `stall_sec`. */
void http_begin(struct http *http, const char *url, double stall_sec);
void http_add_header(struct http *http, const char *format, ...) PRINTF_LIKE(2, 3);

/* Moves the request on, and waits for a tenth of a second at most. */
void http_step(struct http *http);

/* Steps until there is some of the body, or the request has ended. */
void http_fill(struct http *http);

/* These hold once there is some of the body, or the request has ended. */
int http_status(const struct http *http);
int64_t http_length(const struct http *http);                       /* -1 if it is not told */
const char *http_header(const struct http *http, const char *name); /* lent until the next call */

/* Why a request that has ended failed. It never quotes the URL. */
const char *http_problem(const struct http *http);

/* Gives up the request. Its connection is kept if the reply had ended. */
void http_end(struct http *http);
void http_cleanup(struct http **slot);

/* Keeps idle clients, and so their connections, for any thread to use. Initialise `lock`. */
struct http_pool {
    pthread_mutex_t lock;
    struct http *idle[16];
    size_t idle_count;
};

struct http *http_borrow(struct http_pool *pool);
void http_give_back(struct http_pool *pool, struct http *http); /* takes NULL */
void http_pool_free(struct http_pool *pool);
