#include "lib/net/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

void tls_keys_free(struct tls_keys *keys)
{
    buf_free(&keys->authority);
    buf_free(&keys->certificate);
    buf_free(&keys->key);
}

static BIO *pem_reader(const struct buf *pem)
{
    return BIO_new_mem_buf(buf_text(pem), (int)pem->len);
}

static bool load_ca(SSL_CTX *context, const struct buf *authority)
{
    if (!authority->len)
        return SSL_CTX_set_default_verify_paths(context);
    BIO *reader = pem_reader(authority);
    bool found = false;
    for (X509 *next; (next = PEM_read_bio_X509(reader, NULL, NULL, "")); X509_free(next))
        found |= X509_STORE_add_cert(SSL_CTX_get_cert_store(context), next);
    BIO_free(reader);
    return found;
}

/* The empty password keeps OpenSSL from asking for one on the terminal. */
static bool load_own_cert(SSL_CTX *context, const struct tls_keys *keys)
{
    BIO *reader = pem_reader(&keys->key);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(reader, NULL, NULL, "");
    BIO_free(reader);

    reader = pem_reader(&keys->certificate);
    X509 *leaf = PEM_read_bio_X509(reader, NULL, NULL, "");
    bool ok = key && leaf && SSL_CTX_use_cert_and_key(context, leaf, key, NULL, 1);
    for (X509 *next; ok && (next = PEM_read_bio_X509(reader, NULL, NULL, "")); X509_free(next))
        ok = SSL_CTX_add1_chain_cert(context, next);
    BIO_free(reader);
    X509_free(leaf);
    EVP_PKEY_free(key);
    return ok;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

SSL_CTX *tls_context_new(const struct tls_keys *keys, struct error *err)
{
    SSL_CTX *context = new_context(TLS_client_method());
    SSL_CTX_set_verify(context, keys->skip_verify ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    /* As in libcurl, the configured CA need not be a root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);

    const char *message = NULL;
    if (!keys->skip_verify && !load_ca(context, &keys->authority))
        message = "the CA certificate is not in PEM form";
    else if ((keys->certificate.len || keys->key.len) && !load_own_cert(context, keys))
        message = "the client's certificate and key must be a pair, in PEM form, with no password";
    ERR_clear_error();
    if (!message)
        return context;
    SSL_CTX_free(context);
    error_set(err, ERROR_SYSTEM, "%s", message);
    return NULL;
}

SSL_CTX *tls_server_context_new(const struct tls_keys *keys, struct error *err)
{
    SSL_CTX *context = new_context(TLS_server_method());
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    bool is_loaded = load_own_cert(context, keys);
    ERR_clear_error();
    if (is_loaded)
        return context;
    SSL_CTX_free(context);
    error_set(
        err, ERROR_SYSTEM,
        "the certificate and its key must be in PEM format, unencrypted, and belong together");
    return NULL;
}

void tls_accept(struct transport *transport, SSL_CTX *context)
{
    transport->tls = SSL_new(context);
    if (!transport->tls || !SSL_set_fd(transport->tls, transport->fd))
        abort();
    SSL_set_accept_state(transport->tls);
}

void tls_context_free(SSL_CTX *context)
{
    SSL_CTX_free(context);
}

static bool expect_host(SSL *tls, const char *host)
{
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) ||
           (SSL_set1_host(tls, host) && SSL_set_tlsext_host_name(tls, host));
}

bool tls_start(struct transport *transport, SSL_CTX *context, const char *host, int64_t deadline_ms,
               struct error *err)
{
    fcntl(transport->fd, F_SETFL, fcntl(transport->fd, F_GETFL) | O_NONBLOCK);
    transport->tls = SSL_new(context);
    if (!transport->tls || !SSL_set_fd(transport->tls, transport->fd) ||
        !expect_host(transport->tls, host))
        return error_set(err, ERROR_SYSTEM, "starting TLS: \"%s\" is not a valid host", host);
    for (;;) {
        struct io_result step = tls_connect(transport, context, host);
        if (!step.wants && !step.end)
            return true;
        if (transport_wait(transport, step, deadline_ms, err))
            continue;
        long verify_result = SSL_get_verify_result(transport->tls);
        if (verify_result != X509_V_OK)
            error_prefix(err, "%s", X509_verify_cert_error_string(verify_result));
        return error_prefix(err, "starting TLS");
    }
}

struct io_result tls_connect(struct transport *transport, SSL_CTX *context, const char *host)
{
    if (!transport->tls &&
        (!(transport->tls = SSL_new(context)) || !SSL_set_fd(transport->tls, transport->fd) ||
         !SSL_set_tlsext_host_name(transport->tls, host)))
        abort();
    ERR_clear_error();
    errno = 0;
    int result = SSL_connect(transport->tls);
    return result == 1 ? (struct io_result){0} : transport_tls_error(transport->tls, result);
}
