/* Keeping a session in a sandbox. These block, and are for the session's task. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Attaches again if the channel is down. A sandbox that is gone, or does not answer for grace_sec,
 * is discarded. Returns whether the session still has one, which is up unless the work must stop.
 */
bool upkeep_mend(struct work *work);

/* Gives the session a sandbox that is up, is of its profile, and holds its workspace. */
bool upkeep_ensure(struct work *work, struct error *err);

/* Retires the sandbox, if there is one, and destroys it. What was not saved is lost. */
bool upkeep_discard(struct work *work, struct error *err);

/* Has the guest do session->tidying, which stays pending if the work is cancelled. */
void upkeep_tidy(struct work *work);
