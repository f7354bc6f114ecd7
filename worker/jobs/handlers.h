/* The handler of each row of proto/job_types.h is `NAME_handler`, defined in this directory. */
#pragma once

#include "worker/session/job_run.h"

#define DECLARE_HANDLER(name, ...) extern const struct job_handler name##_handler;
JOB_TYPES(DECLARE_HANDLER, MESSAGE_MEMBER)

extern const struct job_handler *const job_handlers[JOB_KIND_COUNT];
