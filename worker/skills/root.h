/* Finds a skill's root directory in a source: archives wrap it, and repositories hold many. */
#pragma once

#include "worker/skills/tree.h"

/* Returns the path of the skill's SKILL.md in a sorted tree, for the caller to free. If there is
 * none, or several, it fails, and adds the valid values of `subdir` to `candidates`. */
char *skill_find_doc(const struct skill_tree *tree, json_object *candidates, struct error *err);
