/* Bringing a session to the state that its job needs. These block, and are for the session's task,
 * except converge_is_settled and converge_note_change. */
#pragma once

#include "worker/session/private.h"

/* Whether the session's sandbox is up and holds what it should, so that no task is needed. */
bool converge_is_settled(struct work *work);

/* Takes the job's profile, which is ELSEWHERE if this worker does not serve it. Loads the tenant's
 * catalog, and deactivates what the job may not see. */
bool converge_session(struct work *work, struct error *err);

/* Gives the session a sandbox, and stages the difference between `active` and what it holds. */
bool converge_sandbox(struct work *work, struct error *err);

/* The same, but a session that has no sandbox gets none. */
bool converge_sandbox_if_any(struct work *work, struct error *err);

/* Makes the next converge look at the sandbox's copy of a skill, whatever was staged. */
void converge_doubt(struct session *session, const char *skill);
void converge_doubt_all(struct session *session);

/* Sets the session's active version of a skill from a catalog entry, or with NULL removes it. */
void converge_set_active(struct session *session, const char *skill, json_object *entry);

/* After any change to `active`, `staged` or `turns`. */
void converge_note_change(struct session *session);
