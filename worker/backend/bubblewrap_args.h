/* What a bubblewrap sandbox sees: bwrap's command line, and what it passes in. */
#pragma once

#include "proto/guest_fds.h"
#include "worker/backend/backend.h"

/* bwrap's descriptors, after those of the guest. */
enum {
    BWRAP_FD_GUEST = GUEST_FD_COUNT,
    BWRAP_FD_INFO,
    BWRAP_FD_PASSWD,
    BWRAP_FD_GROUP,
    BWRAP_FD_HOSTS,
    BWRAP_FD_COUNT
};

/* The contents of the last three. */
extern const char *const bubblewrap_etc_files[3];

extern const char *const bubblewrap_environment[];

/* An array of strings. `folder` holds the sandbox's `workspace` and `tmp`. */
json_object *bubblewrap_args(const char *folder, const struct sandbox_order *order);
