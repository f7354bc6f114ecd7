/* The supervised children that have not ended. Only supervised_child.c changes the list. */
#pragma once

#include "guest/exec/supervised_child.h"

extern TAILQ_HEAD(children, supervised_child) children;

/* The body may end the current child. */
#define CHILDREN_EACH(child)                                                                       \
    for (struct supervised_child *child = TAILQ_FIRST(&children), *next;                           \
         child && (next = TAILQ_NEXT(child, link), true); child = next)

/* Whether a command or a file job other than `child` is running or being started. */
bool children_have_other_command(const struct supervised_child *child);

/* Whether an attempt to start a program is in progress. */
bool children_have_attempt(const struct supervised_child *except);

/* The name of the named process that leads this session. The fs helper calls it on its copy. */
const char *children_name_of(pid_t session);

/* The shim with this pid, if it has a job; else NULL. */
struct shim *children_find_shim(pid_t pid);

/* Whether a command or a file job is running, or a named process is not yet in /proc. */
bool children_have_jobs(void);
