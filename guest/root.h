/* The start of a guest whose jobs may be root. base/identity.h says what keeps them from it. */
#pragma once

#include "lib/util/error.h"

/* Fails if root jobs could reach the guest or the host. Otherwise it gives the image its default
 * user and its sudo, and takes the guest's credentials. Call it before any thread starts. */
bool root_start(const char *default_user, struct error *err);
