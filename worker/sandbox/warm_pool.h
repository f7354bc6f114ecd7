/* Warm sandboxes: made in advance, and given to one session each. */
#pragma once

#include "worker/sandbox/sandbox.h"

struct spares *spares_new(struct worker *worker);

/* On the loop. Starts making what the profiles' `warm` lacks; or, while the worker drains or is no
 * member, destroying those that there are. */
void spares_tend(struct spares *spares);

/* On the loop, when Redis has lost its data. */
void spares_announce(struct spares *spares);
size_t spares_ready(const struct spares *spares);
bool spares_are_gone(const struct spares *spares);

/* For a task. NULL if none is ready. Redis has it as a spare until a session names it. */
struct sandbox *spares_take(struct spares *spares, struct backend_instance *instance,
                            const struct holder *holder);
void spares_give_back(struct spares *spares, struct sandbox *sandbox);

void spares_free(struct spares *spares);
