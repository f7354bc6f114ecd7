/* What the host's packages have installed in /etc, as dpkg and ucf record it. */
#pragma once

#include "lib/util/js.h"

#define DPKG_STATUS "/var/lib/dpkg/status"

/* A new object from paths, relative to /etc, to their checksums. Empty on a host without dpkg. */
json_object *system_packages_checksums(void);

/* Whether a package installed this content at the path. */
bool system_packages_match(const json_object *checksums, const char *path, struct bytes content);
