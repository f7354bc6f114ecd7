/* The text that Redis runs for a script: lua/lib/keys.lua, lua/lib/prelude.lua, the modules of
 * lua/lib that it requires, and its own file. Errors name the line of the file that they are in. */
#pragma once

#include "lib/redis/redis.h"

#define REDIS_LAYOUT 2
#define MAX_SCRIPT_FILES 24

struct script_source {
    struct redis_script redis;
    struct {
        const char *name;
        long first_line;
    } files[MAX_SCRIPT_FILES];
    size_t file_count;
};

/* Does nothing if `source` is built already. Any thread may call it. */
void script_source_build(struct script_source *source, const char *name, const char *flags,
                         const char *text);
