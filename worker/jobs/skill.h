/* What the jobs that name a skill share. */
#pragma once

#include "worker/session/job_run.h"
#include "worker/skills/entry.h"

/* The catalog's entry for `skill`, if the job may see it. Else SKILL_NOT_FOUND. */
json_object *skill_lookup(const struct job_run *job, const char *skill, struct error *err);

/* Sets the outcome's `skill_info` and `instructions`. Blocks. */
bool skill_describe(struct job_run *job, const char *skill, const json_object *entry,
                    struct error *err);
