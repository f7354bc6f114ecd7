/* The user namespace of a sandbox with root. bwrap by itself maps only one id. */
#pragma once

#include <sys/types.h>

#include "lib/util/error.h"

/* A descriptor of a new namespace whose user and group ids 0 to count - 1 are the host's from
 * `base` on, or -1. The user `owner` may join it, and is charged for what it uses. Requires root.
 */
int userns_create(uid_t owner, uid_t base, unsigned count, struct error *err);
