/* Shows a sandbox its own limits where programs look for the machine's size: its cgroups in
 * /sys/fs/cgroup, its memory in /proc/meminfo, and its processors in /sys/devices/system/cpu. */
#pragma once

#include "worker/backend/bubblewrap/cgroup.h"

/* Writes two files in the sandbox's directory `dir`, which bwrap finds as `base`, and adds the
 * mounts to its arguments. They must follow that of /proc. Whatever cannot be shown is left out. */
void limits_view_add(json_object *args, const struct cgroups *cgroups,
                     const struct profile *profile, const char *dir, const char *base);
