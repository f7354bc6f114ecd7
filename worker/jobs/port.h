/* Shows a session's exposed ports. */
#pragma once

#include "worker/session/job_run.h"

/* A new array, in the order of the ports, of what results say of an object of exposures. */
json_object *ports_describe(const struct job_run *job, const json_object *exposures);
