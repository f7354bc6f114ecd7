/* The operator's argument lists, and the placeholders in them. docs/command.md lists those. */
#pragma once

#include "worker/backend/backend.h"

/* What a command is about. Each allows the placeholders of those before it, and more. */
enum command_scope { SCOPE_SITE, SCOPE_SANDBOX, SCOPE_ORDER };

/* Fails, naming the argument, at a stray brace or a placeholder that `scope` does not have. */
bool command_line_check(const json_object *line, enum command_scope scope, struct error *err);

/* Whether a checked line has the placeholder, which is given without braces. */
bool command_line_uses(const json_object *line, const char *placeholder);

/* A new array with a checked line's arguments, filled in. `order` may lack what the line's scope
 * does not have. */
json_object *command_line_fill(const json_object *line, const struct backend_instance *instance,
                               const struct sandbox_order *order);
