/* Supervises the processes of `boxfleet dev`: restarts those that die, and leaves no orphans. */
#pragma once

#include <sys/types.h>

#include "lib/event/loop.h"
#include "lib/util/error.h"
#include "lib/util/js.h"

struct children;

/* `on_end` is called when the last child has exited after children_stop. */
struct children *children_new(struct loop *loop, loop_fn *on_end, void *arg);

/* Takes over `argv`, an array of strings. Children of a higher `rank` are stopped first. */
bool children_add(struct children *children, const char *name, const char *path, json_object *argv,
                  int rank, struct error *err);

bool children_has(const struct children *children, pid_t pid);

/* The name of a child that has died since the start, or NULL. */
const char *children_casualty(const struct children *children);

/* Stops the children gracefully. A second call interrupts their drain. */
void children_stop(struct children *children);
void children_free(struct children *children);
