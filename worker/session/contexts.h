/* What a session remembers of its contexts: the state of each shell context, and which code
 * contexts have variables to lose. It lasts with the session's fields, in Redis and in its record.
 * It may hold secrets, so it is in no snapshot.
 *
 * Parallel jobs change it while a task has the session's state, so it has a lock of its own. */
#pragma once

#include "worker/session/job_run.h"

#define MAX_CONTEXT_BYTES ((size_t)(64 * KIB)) /* of one state's JSON */

struct contexts;

/* A new string: the name under which a user has that context. `user` is as the job gives it, or
 * NULL for the default user. */
char *context_name_for(const char *context, const char *user);

/* Any thread. Returns a copy of a context's state, or NULL, and counts as a use of it. */
json_object *contexts_get(struct session *session, const char *name);

/* Whether that is all that is left of a context that had to make room. */
bool context_is_dropped(const json_object *state);

/* Loop. Takes over `state`, an object, and stores it; NULL removes the context. If that drops the
 * least recently used ones, the job warns of it. Empty objects do not count towards the limits. */
void contexts_put(struct job_run *job, const char *name, json_object *state);

/* The rest is private to worker/session, and for any thread. */
struct contexts *contexts_new(void);
void contexts_free(struct contexts *self);

char *contexts_field(struct contexts *self); /* a new string */

/* Adopts a field, unless the present state is later. NULL removes every context. */
void contexts_read_field(struct contexts *self, const char *field);
