/* Requests to the origins of exposed ports. docs/ports.md describes them. */
#pragma once

#include "gateway/core/state.h"
#include "gateway/ports/target.h"

/* The refusal of a request to a port. */
struct preview_error {
    const struct preview_target *target;
    const char *session; /* its name; NULL if the exposure is unknown */
    int status;
    const char *code;
    const char *message;
};

/* For the clients of another API. */
struct preview_extension {
    const char *token_header; /* that may have the token, like TOKEN_HEADER */
    void (*extend_error)(json_object *body, const struct preview_error *error);
};

void preview_serve(struct gateway *gateway, struct httpd_request *request,
                   const struct preview_target *target, const struct preview_extension *extension);

void preview_write_metrics(const struct gateway *gateway, struct buf *out);
