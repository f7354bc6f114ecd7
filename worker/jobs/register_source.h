/* Reading the `source` of a register job. */
#pragma once

#include "worker/session/private.h"
#include "worker/skills/listing.h"

/* Fills and sorts the listing. If the source is a folder in the sandbox, *folder gets its absolute
 * path, for the caller to free. Blocks. */
bool register_read_source(struct work *work, struct listing *listing, char **folder,
                          struct error *err);
