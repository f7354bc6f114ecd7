/* What file jobs keep out of in /proc and the kernel's other trees. Other processes need no rule:
 * the kernel treats this one as it treats a command, and the guest and its shims are not dumpable.
 */
#pragma once

#include <stdbool.h>

bool procfs_holds(int fd);

/* Whether `name` in `dir` is this process's directory, and the path `rest` below it is not one of
 * those that any process may read there. */
bool procfs_is_private(int dir, const char *name, const char *rest);

/* Whether a walk must not enter the directory `name` in `dir`: /proc, /sys, /dev, or that of a
 * process. */
bool procfs_is_left_out(int dir, const char *name);
