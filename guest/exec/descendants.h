/* Tells apart the processes that a long-lived program has started before and after some moment. */
#pragma once

#include "guest/exec/supervised_child.h"

/* Zero-initialise it. */
struct pids {
    pid_t *items;
    size_t count;
};

void pids_free(struct pids *pids);

/* Adds every process below the child's shim, but for the program itself. */
void descendants_list(const struct supervised_child *child, struct pids *pids);

/* Kills those that are neither in `earlier` nor descend from one that is. */
void descendants_kill_new(const struct supervised_child *child, const struct pids *earlier);
