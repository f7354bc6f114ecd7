/* A pin keeps a snapshot from being collected while a commit that will refer to it is on its way.
 * It is a detached header (see names.h) in TENANT/pins/LOG-SEQ-RANDOM.json, where LOG and SEQ are
 * those of that commit. The garbage collector reads pins after all else, and removes those whose
 * commit exists or whose log has been closed. */
#pragma once

#include "worker/snapshot/snapshot.h"

#define BLOB_DIR_PINS "pins"

/* Blocks. Returns the new pin's key, for the caller to free, or NULL. */
char *pin_create(const struct repo *repo, const struct snapshot *snapshot,
                 struct pack_id destination, struct error *err);

/* False if the key is not that of a pin. */
bool pin_destination_of_key(const char *key, struct pack_id *destination);
