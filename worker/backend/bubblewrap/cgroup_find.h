/* Finds the cgroup under which this process may create cgroups of a controller, on v1 or v2. */
#pragma once

#include "lib/util/error.h"

struct cgroup_parent {
    char *path; /* for the caller to free; NULL if there is none */
    bool is_v2;
};

/* `own` and `mounts` are the texts of /proc/self/cgroup and /proc/self/mountinfo. `configured` is a
 * cgroup as the first would name it, or NULL for the process's own. It does no I/O. */
struct cgroup_parent cgroup_locate(const char *controller, const char *configured, const char *own,
                                   const char *mounts);

/* Locates the parent, creates a missing `configured` one, and on v2 enables the controller for its
 * children. If this process is alone in that cgroup, it first moves to a child of it. */
bool cgroup_find(struct cgroup_parent *parent, const char *controller, const char *configured,
                 struct error *err);

/* Returns a file's text for the caller to free; "" if it cannot be read. */
char *cgroup_read(const char *cgroup, const char *file);
bool cgroup_write(const char *cgroup, const char *file, const char *value, struct error *err);
