/* Finds the primary through Redis's sentinels. It stays connected to all of them, since one that is
 * in a network partition with a replaced primary goes on naming that. */
#pragma once

#include "lib/event/loop.h"
#include "lib/redis/redis_address.h"

struct sentinels;

/* `on_change` is called once enough of them have answered, and then whenever they name another
 * primary. `address` must outlast the result. */
struct sentinels *sentinels_watch(struct loop *loop, const struct redis_address *address,
                                  loop_fn *on_change, void *arg);

/* NULL if none is known. *error then says why, or is NULL before the first `on_change`. */
const struct endpoint *sentinels_primary(const struct sentinels *self, const char **error);

/* The server that they name is no usable primary. From now on a view with an older epoch may
 * replace it, as is needed after the sentinels were set up anew. */
void sentinels_distrust_primary(struct sentinels *self);

/* After the loop has stopped. */
void sentinels_free(struct sentinels *self);
