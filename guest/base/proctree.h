/* Processes by their descent, as /proc shows it. */
#pragma once

#include <sys/types.h>

#include "lib/util/js.h"

/* Kills the processes whose parent or session is `pid`, but not the caller. */
void kin_kill(pid_t pid);

/* Appends to an array the names of the first few programs that jobs left running under the guest.
 * A named process has its own name. Returns how many there are, which is never 0 unless that is
 * certain. `names` may be NULL. */
size_t kin_list(pid_t guest, json_object *names);

/* Visits each of those processes. False if they cannot be listed. */
bool kin_each(pid_t guest, void (*visit)(void *arg, pid_t pid), void *arg);

/* As kin_list, and kills them. Returns whether all are gone. */
bool kin_kill_all(pid_t guest, json_object *names);

/* The same, but for those in the session of a named process. */
bool kin_kill_unnamed(pid_t guest, json_object *names);

/* Sums over the processes that jobs left running. */
struct kin_usage {
    int64_t processes;
    int64_t runnable;
    int64_t cpu_ms;
    int64_t written_bytes;
};

/* False if /proc could not be read completely. */
bool kin_measure(pid_t guest, struct kin_usage *usage);

bool kin_descends(pid_t pid, pid_t ancestor);
