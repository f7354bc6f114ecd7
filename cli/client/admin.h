/* Redis scripts for the operator's commands. Each replies with a JSON object as text, with "empty"
 * if no fleet has used this Redis, or with "recovering" during a Redis recovery. */
#pragma once

#include "cli/client/redis_sync.h"
#include "cli/common/command.h"

struct admin {
    struct redis_sync sync;
    double timeout_sec; /* --wait; 0 means no timeout */
    int64_t started_ms;
};

#define AUTO_ADMIN CLEANUP(admin_close)
#define ADMIN_TIMEOUT_SEC 120

bool admin_open(struct admin *self, const struct invocation *call, double default_timeout_sec,
                struct error *err);
void admin_close(struct admin *self);

/* Runs a script with the NULL-terminated `args`, and returns its reply as a new object. It retries
 * until a recovery has ended. */
json_object *admin_call(struct admin *self, enum script script, const char *const *args,
                        struct error *err);

/* Sleeps between two polls. Past the timeout it fails, with `what` as the state that persists. */
bool admin_wait(struct admin *self, const char *what, struct error *err);

/* Visits the sessions of `tenant` ("" for all), most recently used first, until `fn` returns false.
 * Fails if `fn` has set an error. session_list.lua describes a row. */
typedef bool session_row_fn(void *arg, json_object *row, struct error *err);
bool admin_each_session(struct admin *self, const char *tenant, session_row_fn *fn, void *arg,
                        struct error *err);

/* Runs session_kill.lua. It is idempotent: calls with the same `token` refer to the same job. */
json_object *admin_kill_session(struct admin *self, const char *tenant, const char *session,
                                const char *op, const char *token, struct error *err);

/* Fails with the error of the `outcome` in a reply of admin_kill_session, if it has one. */
bool admin_check_outcome(const json_object *reply, struct error *err);
