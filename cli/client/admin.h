/* Redis scripts for the operator's commands. */
#pragma once

#include "cli/common/command.h"
#include "coord/scripts.h"

struct admin {
    struct redis *redis;
    double timeout_sec; /* --wait; 0 means no timeout */
    int64_t started_ms;
};

#define AUTO_ADMIN CLEANUP(admin_close)
#define ADMIN_TIMEOUT_SEC 120

/* redis_open_blocking, after limiting the log to errors. Otherwise the link would warn that it is
 * waiting for Redis, which a command does not do. */
struct redis *admin_connect(const struct config *config, struct error *err);

bool admin_open(struct admin *self, const struct invocation *call, double default_timeout_sec,
                struct error *err);
void admin_close(struct admin *self);

/* Runs and frees a call, which it retries until a recovery has ended. */
bool admin_call(struct admin *self, struct script_call *call, struct error *err);

/* Sleeps between two polls. Past the timeout it fails, with `what` as the state that persists. */
bool admin_wait(struct admin *self, const char *what, struct error *err);

/* After a change of the API keys: waits until every running gateway has read them again. */
bool admin_await_keys(struct admin *self, struct error *err);

/* Visits the sessions of `tenant` ("" for all), most recently used first, until `fn` returns false.
 * Fails if `fn` has set an error. session_list.lua describes a row. */
typedef bool session_row_fn(void *arg, json_object *row, struct error *err);
bool admin_each_session(struct admin *self, const char *tenant, session_row_fn *fn, void *arg,
                        struct error *err);

/* Runs session_kill.lua. It is idempotent: calls with the same `token` refer to the same job. */
bool admin_kill_session(struct admin *self, const char *tenant, const char *session, const char *op,
                        const char *token, struct session_kill_reply *reply, struct error *err);

/* Fails with the error of the `outcome` in a reply of admin_kill_session, if it has one. */
bool admin_check_outcome(const struct session_kill_reply *reply, struct error *err);
