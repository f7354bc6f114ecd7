/* The guest program as a file, since a memfd cannot be mounted. An instance keeps one copy in the
 * fleet's directory, and each sandbox's directory has a hard link to it. */
#pragma once

#include "worker/backend/bubblewrap/bubblewrap.h"

#define GUEST_FILE "guest" /* in a sandbox's directory */

/* Names this instance's copy, and unlinks others that are long unused. If one was not a dead
 * worker's, its instance writes it again. */
void guest_file_open(struct bubblewrap *self);
void guest_file_close(const struct bubblewrap *self);

bool guest_file_link(const struct bubblewrap *self, const char *sandbox, struct error *err);
