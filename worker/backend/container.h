/* What the backends that run containers have in common. */
#pragma once

#include "worker/backend/backend.h"

/* On a volume that jobs cannot write. */
#define CONTAINER_GUEST_DIR "/boxfleet"
#define CONTAINER_GUEST CONTAINER_GUEST_DIR "/boxfleet-guest"

/* Those of the guest in a profile with root, without "CAP_". NULL-terminated. Root jobs lack
 * SETPCAP, and the kernel lets no process inspect one that has more capabilities. */
extern const char *const container_root_capabilities[];

bool container_check_profile(const struct profile *profile, struct error *err);

/* The profile's writable_dirs with commas between them, for the caller to free. */
char *container_writable_dirs(const struct profile *profile);

/* Appends the guest's options for those of user_name, home and writable_dirs that are set. */
void container_push_account_options(json_object *args, const struct profile *profile);

/* One time limit for an operation of several steps. */
struct deadline {
    int64_t at_ms;                   /* on clock_ms */
    const struct sandbox_spec *spec; /* or NULL */
};

struct deadline deadline_for_start(const struct backend_instance *instance,
                                   const struct sandbox_spec *spec);

/* These fail if the sandbox's creation was cancelled, or with UNREACHABLE after the deadline. */
bool deadline_check(const struct deadline *deadline, struct error *err);
bool deadline_sleep(const struct deadline *deadline, int64_t ms, struct error *err);

/* Whether /tmp must be mounted at CONTAINER_VAR_TMP too: the root is read-only, and none of the
 * profile's mounts is in the way. */
#define CONTAINER_VAR_TMP "/var/tmp"
bool container_needs_var_tmp(const struct profile *profile);
