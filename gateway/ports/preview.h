/* Requests to the origins of exposed ports. docs/ports.md describes them. */
#pragma once

#include "gateway/core/state.h"

struct preview_target {
    int port;
    char id[EXPOSURE_ID_DIGITS + 1];
};

/* Whether a Host header, which may be NULL, is PORT-ID.DOMAIN. */
bool preview_target_read(struct preview_target *target, const struct preview_base *base,
                         const char *host);

/* `token_header` names another header that may have the token. The sandbox never sees it. */
void preview_serve(struct gateway *gateway, struct httpd_request *request,
                   const struct preview_target *target, const char *token_header);
