#include "lib/store/s3.h"

#include <string.h>
#include <unistd.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/xml.h"

#define MAX_REPLY ((size_t)(8 * MIB))
#define MIN_BACKOFF_MS 100LL
#define MAX_BACKOFF_MS 5000LL
#define MIN_BYTES_PER_SEC (16 * KIB)
#define TIMEOUTS_PER_REQUEST 10

void s3_call_end(struct s3_call *call)
{
    if (call->http)
        http_pool_put(&call->s3->clients, STEAL(call->http));
}

static size_t read_spool(char *data, size_t size, size_t count, void *arg)
{
    struct s3_call *call = arg;
    size_t len = MIN(size * count, (size_t)(call->len - call->sent));
    ssize_t got = pread(call->spool->fd, data, len, call->offset + call->sent);
    if (got < 0 || (len && !got))
        return CURL_READFUNC_ABORT;
    call->sent += got;
    return (size_t)got;
}

/* libcurl resends the request by itself when a reused connection turns out to be closed. */
static int rewind_spool(void *arg, curl_off_t offset, int origin)
{
    ((struct s3_call *)arg)->sent = offset;
    return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

static void set_body(struct s3_call *call)
{
    CURL *easy = call->http->easy;
    if (call->spool) {
        call->sent = 0;
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->len);
        curl_easy_setopt(easy, CURLOPT_READFUNCTION, read_spool);
        curl_easy_setopt(easy, CURLOPT_READDATA, call);
        curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, rewind_spool);
        curl_easy_setopt(easy, CURLOPT_SEEKDATA, call);
    } else if (call->data.data) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->data.len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->data.data);
        http_add_header(call->http, "Content-Type: application/octet-stream");
    }
    /* A spool is not hashed a second time, as every reader checks a blob against its name. */
    struct digest digest = digest_of(call->data.data ? call->data : bytes_of(""));
    http_add_header(call->http, "x-amz-content-sha256: %s",
                    call->spool ? "UNSIGNED-PAYLOAD" : digest_hex(digest.text));
}

static void prepare(struct s3_call *call)
{
    const struct s3_bucket *bucket = &call->s3->bucket;
    AUTO_FREE char *url = s3_bucket_url(bucket, call->key, call->query);
    AUTO_FREE char *signer = mem_printf("aws:amz:%s:s3", bucket->region);
    CURL *easy = call->http->easy;
    http_begin(call->http, url, call->s3->timeout_sec);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)text_equal(call->method, "HEAD"));
    curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, signer);
    curl_easy_setopt(easy, CURLOPT_USERNAME, bucket->key_id);
    curl_easy_setopt(easy, CURLOPT_PASSWORD, bucket->secret);
    if (!call->streamed) /* a streamed response is paced by its reader */
        curl_easy_setopt(easy, CURLOPT_TIMEOUT,
                         (long)(TIMEOUTS_PER_REQUEST * call->s3->timeout_sec) +
                             (long)((call->len + (int64_t)call->data.len) / MIN_BYTES_PER_SEC));
    if (bucket->ca_bundle) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, bucket->ca_bundle);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL); /* or the system's would be trusted too */
    }
    if (bucket->token)
        http_add_header(call->http, "x-amz-security-token: %s", bucket->token);
    if (call->header)
        http_add_header(call->http, "%s", call->header);
    set_body(call);
}

static const char *hint_for(int status, const char *code)
{
    if (text_equal(code, "NoSuchBucket"))
        return "create the bucket, or correct the setting \"blobs\"";
    if (text_equal(code, "RequestTimeTooSkewed"))
        return "set this machine's clock";
    if (text_equal(code, "ExpiredToken"))
        return "start again with a new session token";
    if (status == 401 || status == 403)
        return "check the access key and its secret, and that they may read, write, list and "
               "delete in the bucket";
    return status < 500 ? "check the region, the endpoint and s3_addressing" : "check the server";
}

enum attempt_result { ATTEMPT_OK, ATTEMPT_FAILED, ATTEMPT_RETRY };

static enum attempt_result classify_error(const struct s3_call *call, const char *code,
                                          struct error *err)
{
    int status = http_status(call->http);
    /* A 404 without an S3 error code may come from a proxy. A HEAD response never has a code. */
    bool is_from_s3 = code || text_equal(call->method, "HEAD");
    bool missing = status == 404 && call->key && is_from_s3 && !text_equal(code, "NoSuchBucket");
    bool is_conflict = status == 412 || text_equal(code, "ConditionalRequestConflict");
    enum error_code error_code = missing       ? ERROR_NOT_FOUND
                                 : is_conflict ? ERROR_CONFLICT
                                               : ERROR_SYSTEM;
    error_set(err, error_code, "the response was %d %s: %s", status,
              code && text_is_word(code) ? code : "with no code", hint_for(status, code));
    bool is_transient = (status >= 500 && status != 501) || status / 100 == 2 || status == 408 ||
                        status == 429 || text_equal(code, "RequestTimeout");
    return is_transient ? ATTEMPT_RETRY : ATTEMPT_FAILED;
}

static enum attempt_result try_once(struct s3_call *call, struct error *err)
{
    struct http *http = call->http;
    size_t max_reply = call->max_reply ? call->max_reply : MAX_REPLY;
    prepare(call);
    http_fill(http);
    bool good = http_status(http) / 100 == 2;
    if (good && call->streamed && http->body.len)
        return ATTEMPT_OK;
    while (!http->ended && http->body.len <= max_reply)
        http_step(http);
    if (http->body.len > max_reply) {
        error_set(err, ERROR_SYSTEM, "the response is over %zu bytes long", max_reply);
        return ATTEMPT_FAILED;
    }
    if (http->result != CURLE_OK) {
        bool untrusted = http->result == CURLE_PEER_FAILED_VERIFICATION ||
                         http->result == CURLE_SSL_CACERT_BADFILE;
        error_set(err, ERROR_SYSTEM, "%s: %s", http_strerror(http),
                  untrusted ? "put the server's CA certificate in s3_ca_file, and use a host name "
                              "that its certificate has"
                            : "check the server and the endpoint");
        return untrusted ? ATTEMPT_FAILED : ATTEMPT_RETRY;
    }
    /* CompleteMultipartUpload can report an error in the body of a 200 response. */
    AUTO_FREE char *code =
        !good || text_equal(call->method, "POST") ? xml_find(buf_bytes(&http->body), "Code") : NULL;
    return good && !code ? ATTEMPT_OK : classify_error(call, code, err);
}

bool s3_back_off(struct s3_call *call)
{
    if (++call->failures >= call->s3->tries)
        return false;
    int64_t delay_ms = MIN(MIN_BACKOFF_MS << MIN(call->failures, 10), MAX_BACKOFF_MS) / 2;
    clock_sleep_ms(delay_ms + clock_us() % delay_ms); /* with jitter */
    return true;
}

bool s3_perform(struct s3_call *call, struct error *err)
{
    const struct s3_bucket *bucket = &call->s3->bucket;
    if (!call->http)
        call->http = http_pool_get(&call->s3->clients);
    for (;;) {
        struct error cause;
        enum attempt_result result = try_once(call, &cause);
        if (result == ATTEMPT_OK)
            return true;
        error_prefix(&cause, "%s s3://%s/%s%s at %s", call->method, bucket->name, bucket->prefix,
                     call->key ? call->key : "", bucket->host);
        if (result == ATTEMPT_FAILED || !s3_back_off(call)) {
            *err = cause;
            if (result == ATTEMPT_RETRY)
                error_prefix(err, "after %lld tries", (long long)call->failures);
            return false;
        }
        log_debug("retrying: %s", cause.message);
    }
}
