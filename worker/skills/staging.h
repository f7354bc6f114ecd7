/* Keeps the skills in a sandbox equal to its session's active ones. */
#pragma once

#include "worker/sandbox/transfer.h"

#define STAGED_SKILL(F) F(TEXT, digest) F(BOOL, modified)
MESSAGE(staged_skill, STAGED_SKILL)

struct skill_mounts {
    json_object *active; /* skill to catalog entry */
    json_object
        *staged; /* skill to staged_skill, which has no digest if the copy must be checked */
    struct digest active_signature;
    struct digest staged_signature;
};

/* Take over the object, or with NULL make an empty one. */
void mounts_reset_active(struct skill_mounts *mounts, json_object *active);
void mounts_reset_staged(struct skill_mounts *mounts, json_object *staged);

/* Sets the active version of a skill from a catalog entry, or with NULL removes it. */
void mounts_set_active(struct skill_mounts *mounts, const char *skill, json_object *entry);

/* Makes the next staging_sync check the sandbox's copy of a skill, whatever was staged. */
void mounts_invalidate(struct skill_mounts *mounts, const char *skill);
bool mounts_are_in_sync(const struct skill_mounts *mounts);

struct staging {
    struct context *context;
    struct sandbox *sandbox;
    struct skill_mounts *mounts;
    json_object *outcome; /* gets warnings and `displaced_path` */
    int64_t sent_bytes;
};

/* Stages and removes the difference between `active` and `staged`. Blocks. */
bool staging_sync(struct staging *staging, struct error *err);

/* Turns a missing or damaged object of a skill into STORE_FAILED. Returns false. */
bool skill_store_error(const char *skill, struct error *err);
