/* What a sandbox without an image sees of the host. */
#pragma once

#include "lib/util/js.h"

/* The environment of bwrap, and so of the guest. */
extern char *const system_environment[];

/* Adds the host's programs, and the parts of its /etc that they need, to bwrap's arguments. */
void system_add_mounts(json_object *args);
