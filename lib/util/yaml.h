/* YAML, on libyaml. */
#pragma once

#include <yaml.h>

#include "lib/util/error.h"
#include "lib/util/js.h"

/* libyaml's time is quadratic in the depth of brackets and in the number of anchors and directives.
 * This refuses, in linear time, a text that has too many. It does not report syntax errors. */
bool yaml_check_limits(struct bytes text, const char *name, struct error *err);

/* Rejects what libyaml would silently drop: a duplicate key, a NUL, a second document. An error
 * starts with `name` and the line. After success the caller deletes the document. */
bool yaml_load(yaml_document_t *document, struct bytes text, const char *name, struct error *err);
bool yaml_is_null(const yaml_node_t *node);
const char *yaml_text(const yaml_node_t *node); /* empty unless it is a scalar */

/* The node of a key, or the mapping itself if it has no such key. */
yaml_node_t *yaml_find_key(yaml_document_t *document, yaml_node_t *mapping, const char *name);

/* A mapping as a new JSON object. Plain scalars that are null, true, false or a JSON number become
 * those, and all others strings. */
json_object *yaml_to_json(yaml_document_t *document, yaml_node_t *node, struct error *err);

/* The same for a whole text. */
json_object *yaml_parse(struct bytes text, struct error *err);
