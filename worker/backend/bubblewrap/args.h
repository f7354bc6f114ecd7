/* Builds bwrap's command line, as a JSON array of strings. */
#pragma once

#include "lib/util/js.h"

#define ADD(args, ...) args_add(args, (const char *[]){__VA_ARGS__, NULL})

void args_add(json_object *args, const char *const *words);

/* Shows `text` at `target`, read-only, unless it cannot be written. The file is in the sandbox's
 * directory `dir`, which bwrap finds as `base`, and has the target's last name. */
void args_bind_text(json_object *args, const char *dir, const char *base, const char *target,
                    const char *text);

/* Whether the absolute path exists, and bwrap's user may enter the directories above it. Even its
 * options that end in "-try" fail otherwise. */
bool args_can_reach(const char *path);
