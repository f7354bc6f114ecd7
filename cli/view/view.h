/* What `boxfleet status` and the dashboard show, read from Redis. Each call blocks, and returns a
 * new value, or NULL. No command that they send keeps Redis busy for long, however many sessions
 * there are. */
#pragma once

#include "cli/view/reader.h"

#define VIEW_SEARCH_MS 3000 /* after this, a search returns partial results */

/* The object that `boxfleet status --json` prints. */
json_object *view_status(struct reader *reader, struct error *err);

/* Adds `health` and `problems` to a status. `stuck` maps profiles to the number of sessions that
 * have waited STUCK_MS for a worker. It does not block. */
#define STUCK_MS 5000
void view_assess_health(json_object *status, const json_object *stuck);

/* Entries of a stream, oldest first, each with its time as `at_ms`. The samples of the history are
 * those after `since_ms`. */
json_object *view_history(struct reader *reader, int64_t since_ms, struct error *err);
json_object *view_failures(struct reader *reader, struct error *err);

struct search {
    const char *text;  /* a substring of TENANT:NAME, case-insensitive */
    const char *among; /* for sessions: "waiting", "orphaned", "worker:ID", or "" for all */
    size_t limit;
};

/* {"sessions": the latest that match, "total", "partial": whether the total may be too low} */
json_object *view_sessions(struct reader *reader, const struct search *search, struct error *err);

/* {"skills": the first that match, by tenant and name, "more"} */
json_object *view_skills(struct reader *reader, const struct search *search, struct error *err);
