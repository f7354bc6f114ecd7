/* The host of a port's origin: PORT-ID.DOMAIN. */
#pragma once

#include "proto/port.h"

struct preview_target {
    int port;
    char id[EXPOSURE_ID_DIGITS + 1];
};

/* Whether a Host header, which may be NULL, is one. */
bool preview_target_read(struct preview_target *target, const struct preview_base *base,
                         const char *host);
