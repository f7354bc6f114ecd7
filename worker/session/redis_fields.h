/* A session's fields in Redis: all that its next owner needs. */
#pragma once

#include "worker/session/private.h"

/* A new object of strings, in which "" removes a field. */
json_object *fields_of(const struct session *session);

/* The other calls block, and are for the session's task. */

/* Writes them. It is QUOTA_EXCEEDED if they name a sandbox for which the tenant has no room. */
bool fields_store(struct work *work, struct error *err);

/* Reads the session once: from Redis, and from its record if that knows more. It attaches to the
 * sandbox of the last owner. Sets work->has_outcome if the record shows that the job was done. */
bool fields_load(struct work *work, struct error *err);

/* Takes the fields that a record has too. */
void fields_take_lasting(struct session *session, const json_object *fields);
