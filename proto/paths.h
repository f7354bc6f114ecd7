/* The well-known paths in a sandbox, and the rules for the names of a skill's files. */
#pragma once

#include "lib/util/path.h"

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

/* Where a restore puts what a mount hides: "workspace/a" below DISPLACED_DIR "/covered", and
 * "tmp/a" below DISPLACED_DIR "/covered-tmp". Both paths are relative to the sandbox's "/". */
char *path_set_aside(const char *path);

/* Names that tools and archivers generate, which are excluded from skills. Caches are safe to
 * delete; `.git` and `.venv` are also excluded, but may hold a user's work. */
bool path_is_cache(const char *name);
bool path_is_excluded(const char *name);

/* Whether this is the name of a skill's main file, in any case. */
bool path_is_skill_doc(const char *name);
