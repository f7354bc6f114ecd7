/* The Python environments of skills. */
#pragma once

#include "worker/session/private.h"

/* Builds one in the session's sandbox. Blocks. Fails with SKILL_ENV_FAILED, quoting the installer.
 */
bool skill_env_build(struct work *work, const char *skill, struct error *err);
