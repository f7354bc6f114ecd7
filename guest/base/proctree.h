/* Processes by their descent, as /proc shows it. */
#pragma once

#include <sys/types.h>

#include "lib/util/js.h"

/* Kills the processes whose parent or session is `pid`, but not the caller. */
void proctree_kill_children(pid_t pid);

/* Appends to an array the names of the first few programs that jobs left running under the guest.
 * A named process has its own name. Returns how many there are, which is never 0 unless that is
 * certain. `names` may be NULL. */
size_t proctree_list(pid_t guest, json_object *names);

/* Visits each of those processes. False if they cannot be listed. */
bool proctree_each(pid_t guest, void (*visit)(void *arg, pid_t pid), void *arg);

/* As proctree_list, and kills them. Returns whether all are gone. */
bool proctree_kill_all(pid_t guest, json_object *names);

/* The same, but for those in the session of a named process. */
bool proctree_kill_unnamed(pid_t guest, json_object *names);

/* Sums over the processes that jobs left running. */
struct proctree_usage {
    int64_t processes;
    int64_t runnable;
    int64_t cpu_ms;
    int64_t written_bytes;
};

/* False if /proc could not be read completely. */
bool proctree_measure(pid_t guest, struct proctree_usage *usage);

bool proctree_descends(pid_t pid, pid_t ancestor);
