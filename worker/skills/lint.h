/* Lints a skill for files and references that will not work in a sandbox. */
#pragma once

#include "worker/skills/tree.h"

/* Appends a bounded number of strings to `warnings`. The tree must be narrowed to the skill, and
 * `body` is its SKILL.md. Fails only on a spool error or cancellation. */
bool skill_lint(struct skill_tree *tree, const char *body, json_object *warnings,
                struct error *err);
