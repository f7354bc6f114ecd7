/* An incremental parser of HTTP/1.1 responses from untrusted servers, for connections that libcurl
 * does not make. It does no I/O. Interim responses and trailers are skipped. */
#pragma once

#include "lib/net/headers.h"
#include "lib/util/error.h"

#define HTTP_SWITCHING 101
#define MAX_RESPONSE_HEAD ((size_t)(24 * KIB))

/* Zero-initialise it, but for `answers_head`. */
struct http_response {
    bool answers_head; /* the request's method was HEAD */

    enum {
        RESPONSE_STATUS_LINE,
        RESPONSE_HEADERS,
        RESPONSE_SIZED_BODY,
        RESPONSE_CHUNK_SIZE,
        RESPONSE_CHUNK,
        RESPONSE_CHUNK_END,
        RESPONSE_BODY_UNTIL_CLOSE,
        RESPONSE_COMPLETE,
    } state;

    /* Final once the state is past RESPONSE_HEADERS. Names are tokens, and values have no control
     * characters but tabs. */
    int status;
    struct buf headers;
    int64_t length; /* from Content-Length, or -1 */

    size_t head_bytes;
    size_t header_count;
    int64_t left; /* of the body or the chunk */
};

enum response_step { RESPONSE_ADVANCED, RESPONSE_NEEDS_INPUT, RESPONSE_MALFORMED };

/* Takes one line, or one part of the body, from `input`. `body` is then that part, or empty. Not
 * for a complete response. It needs more input only if it has less than MAX_RESPONSE_HEAD. */
enum response_step http_response_read(struct http_response *response, struct bytes *input,
                                      struct bytes *body, struct error *err);

bool http_response_has_head(const struct http_response *response);
void http_response_free(struct http_response *response);
