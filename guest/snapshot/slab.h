/* Memory for the index. Forks do not inherit it, so starting a shim costs the same in any tree.
 * Only the snapshot thread uses it. */
#pragma once

#include "lib/util/mem.h"

void *slab_alloc(size_t size); /* zeroed */

/* `size` is the one that it was allocated with. Accepts NULL. */
void slab_free(void *memory, size_t size);
