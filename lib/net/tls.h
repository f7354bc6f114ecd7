/* TLS, on OpenSSL. */
#pragma once

#include "lib/net/transport.h"

/* All in PEM format. */
struct tls_keys {
    struct buf authority;   /* the CA certificates; if empty, the system's are trusted */
    struct buf certificate; /* its own, then its chain; may be empty */
    struct buf key;
    bool skip_verify;
};

void tls_keys_free(struct tls_keys *keys);

/* Threads and connections may share a context, and connections may outlive it. */
struct ssl_ctx_st *tls_context_new(const struct tls_keys *keys, struct error *err);
void tls_context_free(struct ssl_ctx_st *context);

/* Does a blocking handshake, and verifies the certificate for `host`, a name or an IP address. */
bool tls_start(struct transport *transport, struct ssl_ctx_st *context, const char *host,
               int64_t deadline_ms, struct error *err);

/* The same in steps, with no check of the host. The handshake is done once a step neither wants
 * anything nor has an end. */
struct io_result tls_connect(struct transport *transport, struct ssl_ctx_st *context,
                             const char *host);

/* For a server, which asks for no certificate. The handshake is part of the first reads. */
struct ssl_ctx_st *tls_server_context_new(const struct tls_keys *keys, struct error *err);
void tls_accept(struct transport *transport, struct ssl_ctx_st *context);
