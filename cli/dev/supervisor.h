/* Supervises the processes of `boxfleet dev`: restarts those that die, and leaves no orphans. */
#pragma once

#include <sys/types.h>

#include "lib/event/loop.h"
#include "lib/util/error.h"
#include "lib/util/js.h"

struct supervisor;

struct supervisor *supervisor_new(struct loop *loop);

/* Takes over `argv`, an array of strings. Children of a higher `rank` are stopped first. */
bool supervisor_add(struct supervisor *supervisor, const char *name, const char *path,
                    json_object *argv, int rank, struct error *err);

bool supervisor_has(const struct supervisor *supervisor, pid_t pid);

/* The name of a child that has died since the start, or NULL. */
const char *supervisor_dead_child(const struct supervisor *supervisor);

/* Stops the children gracefully, and then the loop. A second call interrupts their drain. */
void supervisor_stop(struct supervisor *supervisor);
void supervisor_free(struct supervisor *supervisor);
