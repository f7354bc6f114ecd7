/* The checks before each command. The guest makes them so that they usually cost no round trip. */
#pragma once

#include "guest/base/user.h"
#include "proto/guest.h"

/* Sets the ids in `user`, and applies `if_default_user`. Creates a missing working directory and
 * sets `made_workdir`. Adds `venv` to the exec_request if a Python environment applies. If the
 * worker must repair something first, it sets `missing`, which the caller releases, or `stale_env`;
 * the command must then not run. */
bool preflight(json_object *message, struct user *user, struct exec_reply *reply,
               struct error *err);
