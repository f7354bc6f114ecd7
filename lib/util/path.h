/* Lexical path operations, and the well-known paths in a sandbox. */
#pragma once

#include "lib/util/mem.h"

#define WORKSPACE "/workspace"

/* These are relative to WORKSPACE. */
#define SKILLS_DIR ".skills"
#define SKILL_ENVS_DIR ".skill-envs"
#define INBOX_DIR "inbox"
#define OUTBOX_DIR "outbox"
#define OWN_DIR ".boxfleet"
#define SKIPPED_DIR OWN_DIR "/skipped"
#define DISPLACED_DIR OWN_DIR "/displaced"
#define OUTPUT_DIR OWN_DIR "/output"

/* Relative to a skill's directory. It is installed like the skill's top-level requirements.txt. */
#define SCRIPT_REQUIREMENTS "scripts/requirements.txt"

#define SKILLS_ROOT WORKSPACE "/" SKILLS_DIR

/* Resolves `path` lexically against the absolute `base`: no empty, `.` or `..` part remains. */
char *path_resolve(const char *base, const char *path);

/* The rest of `path` below `root` ("" for the root itself), or NULL if it is not there. */
const char *path_below(const char *path, const char *root);

/* `path` without empty and `.` parts. NULL if it is absolute or has a `..` part. */
char *path_clean_relative(const char *path);

const char *path_base(const char *path);
size_t path_depth(const char *path);                /* the parts of a clean, relative path */
char *path_parent(const char *path);                /* "" if there is none */
char *path_join(const char *dir, const char *name); /* either may be "" */

/* Names that tools and archivers generate, which are excluded from skills. Caches are safe to
 * delete; `.git` and `.venv` are also excluded, but may hold a user's work. */
bool path_is_cache(const char *name);
bool path_is_excluded(const char *name);

/* Whether this is the name of a skill's main file, in any case. */
bool path_is_skill_doc(const char *name);
