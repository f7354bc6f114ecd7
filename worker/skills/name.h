/* Skill names: up to 64 letters of any script, digits, `-` and `_`. They need a UTF-8 locale. */
#pragma once

#include "lib/util/mem.h"

#define SKILL_NAME_RULE "a skill's name is up to 64 letters, digits, - and _"

bool skill_name_valid(const char *name);

/* The nearest valid name, for the caller to free: "PDF Tools!" gives "PDF-Tools". NULL if none. */
char *skill_name_from(const char *text);
