/* Puts a snapshot's files into a sandbox. These block. They add to the array `warnings` what
 * differs from the saved files, and fail with DAMAGED before a corrupt piece reaches the sandbox.
 * After a failure the sandbox may hold any mixture of files, and must be destroyed. */
#pragma once

#include "worker/sandbox/transfer.h"
#include "worker/snapshot/snapshot.h"

/* Whether a sandbox from the warm pool will do. If not, the sandbox must start with the files. */
bool restore_suits_warm_sandbox(struct backend_instance *instance, const char *tenant,
                                const struct snapshot *snapshot);

/* Starts a sandbox, unless it is from the warm pool, and fills it. */
bool restore_new_sandbox(struct context *context, struct sandbox *sandbox,
                         const struct sandbox_owner *owner, const struct snapshot *snapshot,
                         json_object *warnings, struct error *err);

/* Sends only what differs to a sandbox whose files are `from`, and which has no process. The
 * two must have the same changes to the root file system, as no guest can undo those. */
bool restore_in_place(struct context *context, struct sandbox *sandbox, const struct snapshot *from,
                      const struct snapshot *to, json_object *warnings, struct error *err);
