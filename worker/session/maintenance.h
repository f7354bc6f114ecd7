/* What a session does between jobs. A chore is a task, with a work that has no job. */
#pragma once

#include "worker/session/private.h"

struct chore {
    const char *doing; /* for the log */
    bool (*perform)(struct work *work, struct error *err);
    bool packs;         /* it may pack the workspace, which only a few do at once */
    bool gives_way;     /* a job that arrives cancels it */
    bool answers_yield; /* it consumes the request to release the capacity slot */
};

/* For a session that has no work: the chore to do now, even if a job is waiting. If there is none,
 * *later_ms is how long until one may be due, or -1. */
const struct chore *chore_due(const struct session *session, int64_t *later_ms);

/* For the task of a job whose profile this worker does not serve: saves the session, and gives it
 * up with the job put back. */
bool chore_move_away(struct work *work, struct error *err);

/* For the task of a job whose sandbox has failed to start, as `err` says: passes the session and
 * the job to a worker that has not failed it yet. False, with the cause still in `err`, if there is
 * none.
 */
bool chore_retry_elsewhere(struct work *work, struct error *err);
