/* The Python environments of skills. */
#pragma once

#include "worker/sandbox/transfer.h"

/* Builds one with the variables `env`, and blocks. Fails with SKILL_ENV_FAILED, quoting the
 * installer. If only the optional requirements failed, it sets *is_partial and adds a warning to
 * `outcome`. */
bool skill_env_build(struct context *context, struct sandbox *sandbox, const char *skill,
                     json_object *env, json_object *outcome, bool *is_partial, struct error *err);
