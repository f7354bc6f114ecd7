/* Exposed ports: their records, their URLs, and the handshake by which a gateway gets a tunnel from
 * a worker. docs/ports.md describes them. */
#pragma once

#include "lib/config/config.h"
#include "lib/util/mac.h"
#include "lib/util/message.h"

#define EVERY_PORT 0
#define EXPOSURE_ID_DIGITS 32
#define TOKEN_PARAMETER "boxfleet_token"
#define TOKEN_HEADER "X-Boxfleet-Token"
#define TCP_UPGRADE "boxfleet-tcp" /* the protocol of a request for a port's raw bytes */

/* A session's exposures are an object of these, by id. `secret` never leaves the fleet. */
/* clang-format off */
#define EXPOSURE(F)                                                                                \
    F(INTEGER, port) F(TEXT, secret) F(BOOL, public) F(TEXT, host) F(TEXT, key_id)                 \
    F(TEXTS, https_ports)
/* clang-format on */
MESSAGE(exposure, EXPOSURE)

struct mac exposure_token(const struct exposure *exposure);
bool exposure_has_port(const struct exposure *exposure, int64_t port);
bool exposure_is_https(const struct exposure *exposure, int port);

/* Its https_ports as a new array of numbers. */
json_object *exposure_https_ports(const struct exposure *exposure);

/* No other tenant can make the same one, so none can take over a URL. */
struct mac exposure_id_of(const char *tenant, const char *seed);

/* The number from 1 to 65535 that `text` is, or 0. */
int port_parse(struct bytes text);

/* The setting preview_url, or its default. A port's origin is SCHEME://PORT-ID.AUTHORITY. */
struct preview_base {
    bool is_https;
    char domain[200];    /* in lowercase */
    char authority[208]; /* with its port, if that is given */
};

bool preview_base_read(struct preview_base *base, const struct config *config, struct error *err);

/* For the caller to free. For EVERY_PORT it has `{port}`. */
char *preview_origin(const struct preview_base *base, int64_t port, const char *id);

/* The handshake is three lines. The worker sends a nonce. The gateway sends a request, and the
 * worker a reply, each with a proof that it has the exposure's secret. After TUNNEL_OPEN the
 * connection carries the port's bytes. */
#define NONCE_DIGITS 32
#define MAX_HANDSHAKE_LINE ((size_t)(4 * KIB))

#define TUNNEL_OPEN "open"
#define TUNNEL_UNKNOWN "unknown" /* has no proof: the worker lacks the exposure, or has another */
#define TUNNEL_NOT_PUBLIC "not_public"
#define TUNNEL_NO_SANDBOX "no_sandbox"
#define TUNNEL_DETACHED "detached" /* the channel is down for now */
#define TUNNEL_BUSY "busy"
#define TUNNEL_REFUSED "refused" /* nothing listens on the port */

/* clang-format off */
#define TUNNEL_REQUEST(F)                                                                          \
    F(TEXT, session) F(TEXT, exposure) F(INTEGER, port) F(BOOL, is_anonymous) F(TEXT, nonce)       \
    F(TEXT, proof)
#define TUNNEL_REPLY(F) F(TEXT, status) F(TEXT, proof)
/* clang-format on */
MESSAGE(tunnel_request, TUNNEL_REQUEST)
MESSAGE(tunnel_reply, TUNNEL_REPLY)

struct mac tunnel_request_proof(const char *secret, const char *worker_nonce,
                                const struct tunnel_request *request);
struct mac tunnel_reply_proof(const char *secret, const char *gateway_nonce);
