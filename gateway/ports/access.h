/* Who may use a port, and what of a request and its response crosses to the other side. The sandbox
 * and the pages of every other port are hostile. These functions do no I/O. */
#pragma once

#include "gateway/ports/target.h"
#include "lib/net/headers.h"

struct port_request {
    const char *method;
    const char *target; /* path and query */
    const struct buf *headers;
    const char *token_header; /* besides TOKEN_HEADER */
    int port;
    const struct exposure *exposure;
};

enum credential {
    CREDENTIAL_NONE,
    CREDENTIAL_FOREIGN_COOKIE, /* sent for another origin's page */
    CREDENTIAL_COOKIE,
    CREDENTIAL_HEADER,
    CREDENTIAL_QUERY,
};

/* The strongest valid form of the port's token that the request has. */
enum credential access_credential(const struct port_request *request);

/* Whether a browser is about to show the response as a page. */
bool access_is_navigation(const struct port_request *request);

/* Adds the cookies that stand for the token, as headers. */
void access_add_cookies(const struct port_request *request, bool is_https, struct buf *headers);

/* The target without the token, for the caller to free. */
char *access_clean_target(const char *target);

/* Appends the request's line and headers as the sandbox gets them, but for the empty line and those
 * about the connection and the body's framing. */
void access_write_request(const struct port_request *request, bool is_https, struct buf *out);

/* Appends to `allowed` those of a response's headers that the client gets. */
void access_filter_response(const struct buf *headers, struct buf *allowed);
