/* Warm sandboxes: started in advance, and given to one session each. */
#pragma once

#include "worker/sandbox/sandbox.h"

struct warm_pool *warm_pool_new(struct services *services);

/* On the loop. Starts the sandboxes that the profiles' `warm` lacks. While the worker drains or is
 * not a member, it destroys them instead. */
void warm_pool_update(struct warm_pool *pool);

/* On the loop: records the sandboxes again in a Redis that has lost its data. */
void warm_pool_announce(struct warm_pool *pool);
size_t warm_pool_ready_count(const struct warm_pool *pool);
bool warm_pool_is_empty(const struct warm_pool *pool);

/* For a pool thread. NULL if none is ready. Redis has it as warm until a session names it. */
struct sandbox *warm_pool_take(struct warm_pool *pool, struct backend_instance *instance,
                               const struct sandbox_owner *owner);
void warm_pool_give_back(struct warm_pool *pool, struct sandbox *sandbox);

void warm_pool_free(struct warm_pool *pool);
