/* The use of a repo's cache, which pack.h describes. It holds uncompressed pieces by their digest,
 * so what it gives is right wherever the piece lies, and whether or not its commit succeeded. */
#pragma once

#include "worker/snapshot/tree/pack.h"

/* Appends the piece. False if the repo's cache lacks it, or it has no cache. */
bool piece_cache_get(const struct repo *repo, const unsigned char *digest, struct buf *out);
void piece_cache_put(const struct repo *repo, const unsigned char *digest, struct bytes data);
