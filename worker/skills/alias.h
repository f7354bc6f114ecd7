/* Aliases: alternative paths by which commands may refer to a skill's directory. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

struct alias {
    const char *root;
    const char *skill;
    bool active;
};

/* Fails with INVALID_JOB for a root that is not a path, or that would shadow a system directory. */
bool alias_check(const char *root, struct error *err);

/* Sorts for alias_rewrite: longest root first, and among equals an active skill's. */
void alias_sort(struct alias *aliases, size_t count);

/* Appends `text` with each alias replaced by its skill's mount path, and adds each new {from, to}
 * to `rewritten`. A `word` is one argument or path, in which spaces do not end a path. Fails with
 * SKILL_NOT_ACTIVE. */
bool alias_rewrite(struct buf *out, const char *text, bool word, const struct alias *aliases,
                   size_t count, json_object *rewritten, struct error *err);
