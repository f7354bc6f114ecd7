/* Checkpoints: a workspace as a tar.zst in the blob store. These block, and are for the session's
 * task. */
#pragma once

#include "worker/session/private.h"

/* Stores the workspace unless the latest checkpoint has it, and then the record. It does nothing
 * for a session without a sandbox. */
bool checkpoint_take(struct work *work, struct error *err);

/* Ends the sandbox's processes, takes a checkpoint, and destroys the sandbox. After a failure the
 * sandbox is still there. */
bool checkpoint_hibernate(struct work *work, struct error *err);

/* Unpacks the session's checkpoint in its new sandbox. */
bool checkpoint_restore(struct work *work, struct error *err);
