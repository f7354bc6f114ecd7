/* The secrets for one server, and the head with which a sandbox's request goes there. Only
 * server_secrets_read does I/O. */
#pragma once

#include "lib/config/secrets.h"
#include "lib/net/client_request.h"

struct loaded_secret {
    const struct secret *secret;
    char *value;   /* of the header, or NULL */
    char *failure; /* why it has none */
};

/* Zero-initialise it. Of those that have one header and fit a request, the first wins. */
struct server_secrets {
    struct loaded_secret *items;
    size_t count;
};

/* Appends the secrets of `list`, which may be NULL, that are for this server. */
void server_secrets_find(struct server_secrets *secrets, const struct secret_list *list,
                         const char *host, int64_t port);

/* Gives each its value or its failure. It blocks. */
void server_secrets_read(struct server_secrets *secrets);
void server_secrets_free(struct server_secrets *secrets);

struct head_verdict {
    int refusal;     /* an HTTP status, or 0 if the head was written */
    char *message;   /* why it was refused, or why a secret was left out; or NULL. For the caller to
                        free. It has nothing of the request or of a value. */
    bool has_secret; /* the head that was written */
};

/* Appends the head for the server, with the secrets that the request may have, the same framing of
 * the body, and "Connection: close". There must be at least one secret. */
struct head_verdict server_secrets_write_head(const struct server_secrets *secrets,
                                              const struct client_request *request,
                                              struct buf *out);
