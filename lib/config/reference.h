/* References to images in registries, and patterns for them. Nothing here does I/O. */
#pragma once

#include "lib/util/error.h"

#define MAX_REFERENCE 400

/* Returns the full form, HOST/PATH[:TAG][@DIGEST], for the caller to free. A short name gets
 * Docker Hub's host, and one with neither a tag nor a digest gets the tag `latest`. So no program
 * can take the result for a path or for another transport. NULL if `text` is not a reference. */
char *reference_expand(const char *text);

/* A pattern is a reference with `*` in its path or tag, or just `*`. The error names the fault. */
bool reference_check_pattern(const char *pattern, struct error *err);

/* The hosts must be the same. A pattern without a tag or a digest matches every version. */
bool reference_matches(const char *pattern, const char *reference);
