/* What a bubblewrap sandbox sees: bwrap's command line, and what it passes in. */
#pragma once

#include "worker/backend/backend.h"

/* bwrap's descriptors, after the standard three. */
enum {
    BWRAP_FD_LISTENER = 3,
    BWRAP_FD_GUEST,
    BWRAP_FD_INFO,
    BWRAP_FD_PASSWD,
    BWRAP_FD_GROUP,
    BWRAP_FD_HOSTS,
    BWRAP_FD_OOM_COUNTER,
    BWRAP_FD_SECCOMP,
    BWRAP_FD_COUNT
};

/* The contents of PASSWD, GROUP and HOSTS. */
extern const char *const bubblewrap_etc_files[3];

extern const char *const bubblewrap_environment[];

/* An array of strings. `folder` holds the sandbox's `workspace` and `tmp`. */
json_object *bubblewrap_args(const char *folder, const struct profile *profile,
                             const struct sandbox_order *order);
