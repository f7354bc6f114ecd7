/* What a session chooses of its sandbox, within the bounds of its profile's key `choices`.
 *
 * A session's choices are a JSON object with any of image, cpus, memory_mb, pids, workspace_mb and
 * network, as a `configure` job has them. NULL stands for none. Redis, session records and
 * snapshots hold them as they were made, and they are held to the bounds each time that they are
 * applied. Nothing here does I/O, and threads may share a profile. */
#pragma once

#include "lib/config/config.h"

/* The names of those members, then NULL. */
extern const char *const choice_names[];

/* Fails with INVALID_JOB, and names the bound, unless the profile allows all of `choices`. Members
 * of other names are ignored. */
bool choices_check(const struct profile *profile, const json_object *choices, struct error *err);

/* Removes the choices that the array `reset` names, and copies those that `given` has. */
void choices_update(json_object *choices, const json_object *given, const json_object *reset);

/* A new object with the choices of `own`, and those of `inherited` that it lacks. */
json_object *choices_merge(const json_object *inherited, const json_object *own);

/* Whether a reference is the profile's own image, or matches a pattern of its choices.images. */
bool choices_allow_image(const struct profile *profile, const char *reference);

/* A profile that differs from a configured one in a session's choices, and borrows the rest. */
struct derived_profile {
    struct profile profile;
    char *image;
    char *network_allow;
};

#define AUTO_DERIVED_PROFILE CLEANUP(derived_profile_free)

/* Returns the session's effective profile: `profile` itself if the choices change nothing, else one
 * that lives in *derived, which starts as zeros. A choice that the profile does not allow gives way
 * to the nearest that it does, and adds a message to the array `warnings` unless that is NULL. */
const struct profile *choices_apply(struct derived_profile *derived, const struct profile *profile,
                                    const json_object *choices, json_object *warnings);
void derived_profile_free(struct derived_profile *derived);

/* A new object with what `session_info` shows of a profile. */
json_object *profile_describe(const struct profile *profile);
