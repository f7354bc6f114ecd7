/* A snapshot's changes to the root file system make sense only on the image that they were made on.
 * So the snapshot pins that image, until its session asks for another. */
#pragma once

#include "worker/sandbox/sandbox.h"
#include "worker/snapshot/snapshot.h"

/* Whether a new sandbox of this profile must run the snapshot's image, which *pin then names. That
 * is so unless the session has chosen an image since, has moved to a profile with another, or had
 * chosen one that the profile no longer allows. */
bool base_image_find_pin(const struct snapshot *snapshot, const struct profile *profile,
                         struct image_pin *pin);

/* Blocks. Sets *matches to whether the sandbox runs the snapshot's image. */
bool base_image_compare(const struct snapshot *snapshot, struct sandbox *sandbox, bool *matches,
                        struct error *err);

/* Blocks. A new `base_image` for the snapshot after `previous`, of a sandbox that has root.
 * `choices` are its session's. */
json_object *base_image_describe(struct sandbox *sandbox, const struct snapshot *previous,
                                 const json_object *choices, struct error *err);

/* A new copy of the snapshot's `base_image`, with or without the pin. NULL if it has none. */
json_object *base_image_with_pin(const struct snapshot *snapshot, bool is_pinned);
