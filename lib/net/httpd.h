/* A small HTTP server on the loop, for GET and HEAD. Its connections are bounded in number, size
 * and time. */
#pragma once

#include "lib/event/loop.h"
#include "lib/util/buf.h"
#include "lib/util/error.h"

#define TYPE_TEXT "text/plain; charset=utf-8"

struct httpd;
struct evhttp_request;

/* The request is valid until httpd_reply, which may be called after this returns. */
typedef void httpd_fn(void *arg, struct evhttp_request *request);

/* `address` is HOST:PORT. An empty host means every address, and port 0 any free port. If the port
 * is in use, err->number is EADDRINUSE. */
struct httpd *httpd_open(struct loop *loop, const char *address, httpd_fn *fn, void *arg,
                         struct error *err);

/* The bound address, as IP:PORT. */
const char *httpd_address(const struct httpd *httpd);
void httpd_free(struct httpd *httpd);

const char *httpd_path(const struct evhttp_request *request);
const char *httpd_header(struct evhttp_request *request, const char *name); /* or NULL */

/* A parameter of the query, for the caller to free. Empty if there is none. */
char *httpd_parameter(const struct evhttp_request *request, const char *name);

void httpd_reply(struct evhttp_request *request, int status, const char *type, struct bytes body);
