/* Builds bwrap's command line, as a JSON array of strings. */
#pragma once

#include "lib/util/js.h"

#define ADD(args, ...) args_add(args, (const char *[]){__VA_ARGS__, NULL})

void args_add(json_object *args, const char *const *words);

/* Whether the absolute path exists, and bwrap's user may enter the directories above it. Even its
 * options that end in "-try" fail otherwise. */
bool args_can_reach(const char *path);
