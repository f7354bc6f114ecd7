/* Redis does a cancel at admission. A worker gets one only to check its `must_exist`, and finds the
 * answer in its body: see coord/lua/admit.lua. */
#include "worker/jobs/handlers.h"

static bool answer(struct job_run *job, struct error *err)
{
    (void)err;
    if (job->spec.as.cancel.all)
        js_set(job->outcome, "cancelled", json_object_new_array());
    else
        js_set_str(job->outcome, "target_state", js_str_or(job->body, "target_state", "unknown"));
    return true;
}

const struct job_handler cancel_handler = {.perform = answer, .needs_no_profile = true};
