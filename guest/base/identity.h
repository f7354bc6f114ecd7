/* Whom the guest acts as. Without root, that is the one user of the sandbox. With root, the guest
 * starts as user 0 with the capabilities of root jobs and CAP_SETPCAP, and jobs have a *default
 * user*, who also owns what the guest creates. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* For `serve --root`. The default user's group has the same id. */
void identity_enable_root(uid_t default_user);

bool identity_has_root(void);

uid_t identity_default_user(void);
gid_t identity_default_group(void);
