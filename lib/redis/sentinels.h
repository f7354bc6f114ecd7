/* Follows what Redis's sentinels say of the primary. It stays connected to all of them, since one
 * that is cut off with a replaced primary goes on naming that. */
#pragma once

#include "lib/event/loop.h"
#include "lib/redis/redis_address.h"

struct sentinels;

/* `on_news` is called once enough of them have been heard, and then whenever they name another
 * primary. `address` must outlast the result. */
struct sentinels *sentinels_watch(struct loop *loop, const struct redis_address *address,
                                  loop_fn *on_news, void *arg);

/* NULL if none is known. *trouble then says why, or is NULL before the first news. */
const struct endpoint *sentinels_primary(const struct sentinels *self, const char **trouble);

/* Tells that the primary proved to be none. From now on an older view may name another, as that of
 * sentinels that were set up anew does. */
void sentinels_doubt(struct sentinels *self);

/* After the loop has stopped. */
void sentinels_free(struct sentinels *self);
