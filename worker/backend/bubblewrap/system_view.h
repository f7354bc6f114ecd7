/* A *view* is the /etc of sandboxes without an image: what system_etc.h chooses of the host's, and
 * the sandbox's own passwd and the like. It is one directory that they all mount, so its size costs
 * a sandbox nothing. It is updated in place, a file at a time, so running sandboxes follow the
 * host's packages, and workers with one state_dir share it without a lock. */
#pragma once

#include "lib/config/config.h"

/* The entries of a view. The last two stand in for settings in /usr. */
#define VIEW_COMPLETE "complete"
#define VIEW_ETC "etc"
#define VIEW_EMPTY_FILE "empty"
#define VIEW_EMPTY_MAVEN_SETTINGS "settings.xml"

/* The path of the profile's view in the fleet's directory, for the caller to free. Profiles share
 * one unless they mount different paths in /etc, or differ in user_name or home. */
char *system_view_path(const char *fleet_dir, const struct profile *profile);

/* Makes or updates the view. That takes tens of milliseconds at a worker's first call, and after
 * the host's packages have changed; otherwise a few system calls. Thread-safe. */
bool system_view_update(const char *path, const struct profile *profile, struct error *err);

/* bwrap cannot make a mount point in the read-only view. Does nothing for a target outside /etc. */
bool system_view_add_mount_point(const char *path, const char *source, const char *target,
                                 struct error *err);
