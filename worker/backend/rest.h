/* A blocking, thread-safe client for the JSON APIs of Docker and Kubernetes.
 *
 * A call is retried after a 429, a 5xx or a connection error, so it must be idempotent. When the
 * retries run out, the error is UNREACHABLE. */
#pragma once

#include "lib/net/http.h"
#include "lib/net/tls.h"
#include "lib/net/upgrade.h"
#include "worker/backend/container.h"

struct rest {
    /* The owner fills these in before rest_open. */
    const char *what; /* "the Docker engine" */
    const char *hint; /* appended to connection errors */
    const char *tls_hint;
    struct tls_keys keys;
    char *tls_name;    /* the name in the certificate, if not the URL's host */
    bool is_500_final; /* the server uses 500 for permanent errors */

    /* Appends the bearer token for the next attempt, or nothing. May be NULL. */
    bool (*get_token)(void *arg, bool was_rejected, struct buf *token, struct error *err);
    void *arg;

    char *shown;
    char *socket_path; /* or else a host and port */
    char *host;
    char *port;
    char *authority; /* for the Host header */
    char *prefix;    /* of every path */
    struct curl_slist *route;
    struct ssl_ctx_st *tls;
    struct http_pool clients;
};

struct rest_call {
    const char *method; /* GET if NULL */
    json_object *json;  /* the request body; if NULL, `tar` is */
    struct bytes tar;
    const char *header;              /* "Name: value" */
    const struct deadline *deadline; /* half a minute if NULL */

    /* For a reply that is a stream of JSON lines. Returning false ends it, as a success. */
    bool (*on_line)(void *arg, json_object *line);
    void *arg;

    /* Receives the connection of an Upgrade request. `header` may then hold several lines. */
    struct transport *transport;

    const char *reply_header; /* a response header to copy to `header_value` */

    /* The latest reply. */
    int status; /* 0 if none came */
    struct buf body;
    json_object *reply; /* the body, if it is JSON */
    char *header_value;
};

#define AUTO_REST_CALL CLEANUP(rest_call_free)

/* `url` is unix:///PATH, http or https. Call rest_close even after a failure, or with no open. */
bool rest_open(struct rest *rest, const char *url, struct error *err);
void rest_close(struct rest *rest);

/* Succeeds for a status below 300. Otherwise the error quotes the server's message. */
bool rest_call(struct rest *rest, struct rest_call *call, struct error *err, const char *path, ...)
    PRINTF_LIKE(4, 5);
void rest_call_free(struct rest_call *call);
