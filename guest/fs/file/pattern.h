/* Regular expressions, and globs compiled to them. They match valid UTF-8. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

struct pattern;

#define AUTO_PATTERN CLEANUP(pattern_cleanup)

/* NULL, with INVALID_JOB, if it is invalid. `field` names it in the error. */
struct pattern *pattern_of_regex(const char *regex, const char *field, struct error *err);

/* It matches a whole path. A glob has *, **, ?, [abc], [!abc] and {a,b}, and \ to escape them.
 * Names such as [id] and {{name}} are common, so brackets, and braces that hold no comma, also
 * match themselves. */
struct pattern *pattern_of_glob(const char *glob, bool ignores_case, const char *field,
                                struct error *err);

/* A class with a reversed range, as in [post-id], matches only itself. Call this once a glob has
 * matched nothing: it fails with INVALID_JOB if the glob has such a class. */
bool pattern_check_ranges(const struct pattern *pattern, const char *field, struct error *err);

enum pattern_edges { MID_START = 1, MID_END = 2 }; /* where the text is only a part of its line */
enum pattern_result { PATTERN_MISS, PATTERN_HIT, PATTERN_LIMIT_EXCEEDED };

/* After a hit, *start is where the match begins. */
enum pattern_result pattern_search(struct pattern *pattern, struct bytes text, unsigned edges,
                                   size_t *start);

bool pattern_matches_path(struct pattern *pattern, const char *path); /* which may be any bytes */
void pattern_cleanup(struct pattern **pattern);
