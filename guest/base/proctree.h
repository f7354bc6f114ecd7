/* The sandbox's process tree, as /proc shows it. The guest and its children may all call this. A
 * *job process* is a live descendant of the guest other than its shims and its fs helper. */
#pragma once

#include <sys/types.h>

#include "lib/util/js.h"

struct task {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    pid_t root; /* of a job process: its ancestor that is a child of the guest, or itself */
    int64_t threads;
    bool is_zombie;
    bool is_runnable;  /* or waiting for a disk */
    int64_t cpu_ticks; /* including the children that it has reaped */
    char name[32];
};

typedef void task_fn(void *arg, const struct task *task);
typedef bool task_filter(const struct task *task);

/* Returns the name of the named process that leads a session, or NULL. */
typedef const char *session_name_fn(pid_t session);

/* Records that the caller is the guest. */
void proctree_init(session_name_fn *session_name);

bool proctree_descends_from_guest(pid_t pid);

/* Visits each job process. False if some may have been missed. */
bool proctree_each(task_fn *visit, void *arg);

/* Returns a new array with the names of the first few job processes. It is empty only if there are
 * certainly none. A named process appears once, under its own name. */
json_object *proctree_list(void);

/* Kills every job process, except those that `keep` accepts if it is not NULL.
 * Appends their names to `names`, which may be NULL. Returns whether all are gone. */
bool proctree_kill(task_filter *keep, json_object *names);

/* Kills the processes whose parent or session is `pid`, except the caller. */
void proctree_kill_children(pid_t pid);

/* Ends the guest and every job process. The exit code is 0, so that no runtime restarts it. */
_Noreturn void proctree_exit_guest(void);
