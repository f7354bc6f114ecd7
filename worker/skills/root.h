/* Which folder of a source is the skill: archives wrap it, and repositories hold many. */
#pragma once

#include "worker/skills/listing.h"

/* Returns the path of the skill's main file in a sorted listing, for the caller to free. If there
 * is none, or several, it fails, and adds the folders that could be given as `subdir` to
 * `candidates`. */
char *skill_find_doc(const struct listing *listing, json_object *candidates, struct error *err);
