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
