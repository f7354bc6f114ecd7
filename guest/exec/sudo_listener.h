/* The guest's part in sudo (guest/sudo/sudo.h): it accepts the default user's connections, and has
 * a monitor started for each. That is done by the shim of the caller's job, if it is still running.
 */
#pragma once

#include "guest/base/poller.h"

/* Does nothing in a sandbox without root. */
bool sudo_listener_start(struct error *err);

/* Not while the writers are held. */
void sudo_listener_watch(struct poller *poller);
void sudo_listener_serve(const struct poller *poller);
