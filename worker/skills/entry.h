/* A skill's entry in the catalog. docs/storage.md has the format. */
#pragma once

#include "lib/util/message.h"

/* clang-format off */
#define SKILL_ENTRY(F)                                                                             \
    F(TEXT, doc) /* the name of its main file */                                                   \
    F(TEXT, description) F(TEXT, digest) F(INTEGER, file_count) F(INTEGER, bytes)                  \
    F(TEXT, updated_at) F(BOOL, by_model) F(TEXTS, aliases)                                        \
    F(TEXT, package) F(INTEGER, entries) F(TEXT, instructions)                                     \
    F(INTEGER, born) /* the catalog revision that added this name */
MESSAGE(skill_entry, SKILL_ENTRY)
/* clang-format on */
