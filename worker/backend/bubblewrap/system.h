/* What a sandbox without an image sees of the host. */
#pragma once

#include "worker/backend/backend.h"

/* The environment of bwrap, and so of the guest. */
extern char *const system_environment[];

/* What it sees beside /usr and /etc, if the host has it. Both end with NULL. */
extern const char *const system_program_dirs[];
extern const char *const system_shared_paths[];

/* A new array of the files in /usr that it must not see, by their real paths. In place of each it
 * sees that entry of its view. */
json_object *system_hidden_files(void);
const char *system_stand_in(const char *hidden_file);

/* Lets running sandboxes follow the host's packages, and spares the next start that work. */
bool system_refresh(const char *fleet_dir, const struct profile *profile, struct error *err);

/* Returns the path of the sandbox's view (system_view.h), ready to be mounted, or NULL. The caller
 * frees it. */
char *system_prepare(const char *fleet_dir, const struct sandbox_spec *spec, struct error *err);

/* Adds the host's programs, and what they need of /etc and /var, to bwrap's arguments. `view` is
 * the path under which bwrap finds the view. */
void system_add_mounts(json_object *args, const char *view, const struct profile *profile);

/* The default user's lines for /etc/passwd and /etc/group without root, for the caller to free. */
char *system_user_entry(const struct profile *profile);
char *system_group_entry(const struct profile *profile);
