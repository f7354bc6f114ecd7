/* Merges Kubernetes objects much like a strategic merge patch. Objects merge by key, and lists of
 * objects by their mountPath or else name. Other values are atomic. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

/* Where both have a value, that of `from` wins. A null there removes it. */
void merge_override(json_object *into, json_object *from);

/* Where both have a value it must be the same. The error names the conflict, starting at `path`. */
bool merge_required(json_object *into, json_object *from, const char *path, struct error *err);

/* The item of a list that has this mountPath or name, or NULL. */
json_object *merge_find(json_object *list, const char *key);
