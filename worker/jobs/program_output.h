/* What the results of commands and cells share: standard output and error, and the warnings about
 * their directory and the sandbox's limits. */
#pragma once

#include "worker/session/exec.h"

/* `output_limit` is negative for the default. */
void program_output_compose(struct composer *composer, int64_t output_limit, bool stream);

/* Takes the two streams from the front of `raw`. */
void program_output_report(struct job_run *job, const json_object *message, struct bytes *raw);
