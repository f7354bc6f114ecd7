/* The rules of .gitignore files, as a stack that follows a walk through a tree. */
#pragma once

#include "lib/util/buf.h"

/* Zero-initialise it. */
struct gitignore {
    struct gitignore_rule *rules;
    size_t count;
};

/* Adds the rules in `text`, for the directory whose absolute path has `base_len` bytes. Rules
 * beyond a fixed limit are dropped. */
void gitignore_push(struct gitignore *self, struct bytes text, size_t base_len);

/* Drops all rules but the first `count`. With 0 it releases all memory. */
void gitignore_truncate(struct gitignore *self, size_t count);

/* Whether the rules from number `first` on ignore this absolute path, which must be below the
 * directories of them all. The directories above it are not tested. */
bool gitignore_matches(const struct gitignore *self, size_t first, const char *path, bool is_dir);
