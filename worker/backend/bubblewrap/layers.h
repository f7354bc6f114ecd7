/* The host's cache of *layers*: unpacked trees that forks share, read-only, below an overlay. Each
 * is a directory in the fleet's, whose time is that of its last use:
 *
 *     layer-TENANT-UID-DIGEST/
 *         disk      the image. It appears only when it is complete, and never changes.
 *         device    a symlink with the number of the loop device that it had last
 *
 * All state is in those files and in flock locks, so workers share the cache, and none has to clean
 * up. The directory's lock is held to make or remove the layer. The image's is held by each loop
 * device, and so for as long as any sandbox uses it. */
#pragma once

#include "worker/backend/backend.h"

extern const struct layer_ops bubblewrap_layer_ops;

struct bubblewrap;

/* The name of the layer's directory, for the caller to free. */
char *layer_name(const struct bubblewrap *self, const char *tenant, const char *digest);

/* Opens the loop device of a complete layer, which stays in the cache while that is open or
 * mounted. -1 on failure. */
int layer_open_device(int dir, const char *name, int *number, struct error *err);
