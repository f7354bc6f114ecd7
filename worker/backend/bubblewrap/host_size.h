/* How much CPU and memory this process and its children can have. */
#pragma once

#include "worker/backend/backend.h"

/* The host's, or less if the affinity mask or the limits of a cgroup say so. That is `cgroup`, as
 * the setting has it, or with NULL the process's own; and each cgroup above it. */
struct resources host_size_detect(const char *cgroup);
