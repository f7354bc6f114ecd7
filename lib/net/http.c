#include "lib/net/http.h"

#include <math.h>

#define STEP_MS 100
#define STEP_BYTES ((size_t)(256 * KIB))
#define BLOCK_SIZE (128L * 1024)

struct http *http_new(void)
{

    struct http *http = mem_alloc(sizeof *http);
    http->easy = curl_easy_init(); /* the first call initialises libcurl, under a lock */
    http->multi = curl_multi_init();
    if (!http->easy || !http->multi)
        abort();
    return http;
}

/* Pauses after STEP_BYTES: from a fast server, libcurl would read a hundred blocks in one step. */
static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
    struct http *http = arg;
    if (http->step_bytes >= STEP_BYTES) {
        http->paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    http->step_bytes += size * count;
    buf_add(&http->body, data, size * count);
    return size * count;
}

/* Ends or aborts the request. The connection is reused if the response was complete. */
static void http_end(struct http *http)
{
    if (http->started)
        curl_multi_remove_handle(http->multi, http->easy);
    curl_easy_reset(http->easy);
    curl_slist_free_all(http->headers);
    buf_free(&http->body);
    *http = (struct http){.easy = http->easy, .multi = http->multi};
}

void http_begin(struct http *http, const char *url, double stall_sec)
{
    http_end(http);
    CURL *easy = http->easy;
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "boxfleet/" BOXFLEET_VERSION);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)ceil(stall_sec));
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)ceil(stall_sec));
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, BLOCK_SIZE);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, BLOCK_SIZE);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, http);
}

void http_add_header(struct http *http, const char *format, ...)
{
    FORMAT_VARARGS(line, format);
    http->headers = curl_slist_append(http->headers, line);
    curl_easy_setopt(http->easy, CURLOPT_HTTPHEADER, http->headers);
}

/* Starts or unpauses the transfer, or waits for its socket. */
static bool resume(struct http *http)
{
    http->step_bytes = 0;
    if (http->paused) {
        http->paused = false;
        return curl_easy_pause(http->easy, CURLPAUSE_CONT) == CURLE_OK;
    }
    if (http->started)
        return curl_multi_poll(http->multi, NULL, 0, STEP_MS, NULL) == CURLM_OK;
    http->started = true;
    return curl_multi_add_handle(http->multi, http->easy) == CURLM_OK;
}

void http_step(struct http *http)
{
    int count;
    bool ok = resume(http) && curl_multi_perform(http->multi, &count) == CURLM_OK;
    const CURLMsg *message = curl_multi_info_read(http->multi, &count);
    if (message || !ok) {
        http->ended = true;
        http->result = message ? message->data.result : CURLE_FAILED_INIT;
    }
}

void http_fill(struct http *http)
{
    while (!http->body.len && !http->ended)
        http_step(http);
}

int http_status(const struct http *http)
{
    long status = 0;
    curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

int64_t http_length(const struct http *http)
{
    curl_off_t length = -1;
    curl_easy_getinfo(http->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return length;
}

const char *http_header(const struct http *http, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(http->easy, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

const char *http_strerror(const struct http *http)
{
    return curl_easy_strerror(http->result);
}

void http_cleanup(struct http **slot)
{
    struct http *http = STEAL(*slot);
    if (!http)
        return;
    http_end(http);
    curl_easy_cleanup(http->easy);
    curl_multi_cleanup(http->multi);
    free(http);
}

struct http *http_pool_get(struct http_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct http *http = pool->idle_count ? pool->idle[--pool->idle_count] : NULL;
    pthread_mutex_unlock(&pool->lock);
    return http ? http : http_new();
}

void http_pool_put(struct http_pool *pool, struct http *http)
{
    if (!http)
        return;
    http_end(http);
    pthread_mutex_lock(&pool->lock);
    if (pool->idle_count < COUNT_OF(pool->idle))
        pool->idle[pool->idle_count++] = STEAL(http);
    pthread_mutex_unlock(&pool->lock);
    http_cleanup(&http);
}

void http_pool_free(struct http_pool *pool)
{
    while (pool->idle_count)
        http_cleanup(&pool->idle[--pool->idle_count]);
}
