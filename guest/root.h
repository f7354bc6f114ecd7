/* The start of a guest whose jobs may be root. base/identity.h says what keeps them from it. */
#pragma once

#include "lib/util/error.h"

/* Fails if root jobs could reach the guest or the host. Otherwise it gives the image its default
 * user and its sudo, and takes the guest's credentials. `writable_dirs` is NULL, or has commas
 * between its paths. Call it before any thread starts. */
bool root_start(const char *default_user, const char *writable_dirs, struct error *err);
