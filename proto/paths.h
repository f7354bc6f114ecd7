/* The well-known paths in a sandbox, and the rules for the names of a skill's files. */
#pragma once

#include "lib/util/path.h"

/* The guest program, in a container or a sandbox with root. Jobs cannot write to its directory. */
#define GUEST_DIR "/boxfleet"
#define GUEST_PATH GUEST_DIR "/boxfleet-guest"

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

/* In a fork's lower layer, beside the roots: arrays of the guest's struct restore_chunk, by st_ino.
 */
#define CHUNKS_DIR "chunks"

#define SKILLS_ROOT WORKSPACE "/" SKILLS_DIR

/* Where a restore puts what a mount hides: "tmp/a" at "tmp/" DISPLACED_DIR "/covered/a". It stays
 * in its root, and so on the file system of its hard links. */
char *path_set_aside(const char *path);

/* Names that tools and archivers generate, which are excluded from skills. Caches are safe to
 * delete; `.git` and `.venv` are also excluded, but may hold a user's work. */
bool path_is_cache(const char *name);
bool path_is_excluded(const char *name);

/* Whether this is the name of a skill's main file, in any case. */
bool path_is_skill_doc(const char *name);
