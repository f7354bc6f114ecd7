/* What the guest checks before each command, so that a sandbox in order costs no round trip. */
#pragma once

#include "guest/base/poller.h"

/* Makes the working folder if it is missing, which adds `made_workdir` to the request. Adds `venv`
 * if a Python environment applies, unless the request has `skip_env_check`. If the worker must put
 * something right first, that is added to `needs` and the command must not run: `missing`, the
 * skills whose main file is gone, or `stale_env`. */
bool preflight(json_object *request, json_object *needs, struct error *err);
