/* Finds what in a skill will not work in a sandbox as its author meant. */
#pragma once

#include "worker/skills/listing.h"

/* Appends a bounded number of strings to `warnings`. The listing must be narrowed to the skill, and
 * `body` is the text of its SKILL.md. Fails only if the spool cannot be read or the job must stop.
 */
bool skill_review(struct listing *listing, const char *body, json_object *warnings,
                  struct error *err);
