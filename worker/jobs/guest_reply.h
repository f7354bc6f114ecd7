/* Copying a guest's reply into an outcome. The guest is not trusted, so every value is checked. */
#pragma once

#include "worker/session/exec.h"

/* Copies those of `fields` that the reply has in the right form. */
void reply_copy(json_object *to, const json_object *reply, const struct field *fields);

/* Sets `exit_code` and `signal`, each to null if it has none. Returns whether it exited with 0. */
bool reply_copy_exit(json_object *to, const json_object *reply);

/* Warns if the guest had to create the job's `workdir`, whose name may be a mistake. */
void reply_warn_of_workdir(struct job_run *job, const json_object *reply);

/* Sets `limits_hit` if the sandbox ran into a limit while the program ran, and warns of each. */
void reply_report_limits(struct job_run *job, const json_object *reply);
