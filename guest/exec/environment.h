/* The environment variables of a command. */
#pragma once

#include "proto/guest.h"

#define FALLBACK_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The guest's own variables, then the job's, as one object. The caller owns it. */
json_object *environment_of(const struct exec_request *request);
