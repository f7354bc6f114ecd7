/* Signatures: digests that say in one comparison whether a sandbox is as it should be. */
#pragma once

#include "lib/util/digest.h"
#include "lib/util/js.h"

/* `skills` maps each name to an object with its `digest`. The signature covers NAME, NUL, DIGEST,
 * NUL for each skill, in bytewise order of the names. */
struct digest mount_signature(const json_object *skills);

/* What to do to get from `staged` to `wanted`, as sorted arrays of names for the caller to release.
 * A skill whose digest differs is only in `add`. */
void mount_difference(const json_object *wanted, const json_object *staged, json_object **add,
                      json_object **remove);
