/* The environment variables of a command. */
#pragma once

#include "guest/base/user.h"
#include "proto/guest.h"

#define FALLBACK_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* One object, which the caller owns. The request's variables override the guest's own, which are
 * the image's, and both override boxfleet's defaults. `user` is NULL in a sandbox without root. */
json_object *environment_of(const struct exec_request *request, const struct user *user);
