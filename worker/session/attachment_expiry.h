/* Removing a sandbox's unchanged attachments once attachment_retain_sec has passed. The worker
 * drives it, so that a result can say what was removed. */
#pragma once

#include "worker/session/private.h"

/* After a put; and for a sandbox that was restored or adopted, whose attachments may be of any age.
 */
void expiry_schedule_after_put(struct session *session);
void expiry_schedule_now(struct session *session);

bool expiry_is_due(const struct session *session);

/* For the session's task, which must have a sandbox. A failure is logged and retried later. */
void expiry_run(struct work *work);
