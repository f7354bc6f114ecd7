/* What the operator's commands share. Their scripts reply with a JSON object as text, or with
 * "empty" or "recovering" if Redis cannot tell the truth. */
#pragma once

#include "cli/client/redis_sync.h"
#include "cli/common/command.h"

struct admin {
    struct redis_sync sync;
    double timeout_sec; /* --wait; 0 is for ever */
    int64_t started_ms;
};

#define AUTO_ADMIN CLEANUP(admin_close)
#define ADMIN_TIMEOUT_SEC 120

bool admin_open(struct admin *self, const struct invocation *call, double default_timeout_sec,
                struct error *err);
void admin_close(struct admin *self);

/* Runs a script with the arguments up to the first NULL, and returns a new object. It waits for the
 * end of a recovery. */
json_object *admin_call(struct admin *self, enum script script, const char *const *args,
                        struct error *err);

/* Sleeps between two looks. Once patience is over it fails, saying that `what` is still so. */
bool admin_wait(struct admin *self, const char *what, struct error *err);

/* Visits the sessions of `tenant`, or with "" all, the latest first, until `fn` returns false. It
 * fails if `fn` has set an error. A row is that of session_list.lua. */
typedef bool session_row_fn(void *arg, json_object *row, struct error *err);
bool admin_each_session(struct admin *self, const char *tenant, session_row_fn *fn, void *arg,
                        struct error *err);

/* Runs session_kill.lua. Calls with the same `token` are about the same job. */
json_object *admin_kill_session(struct admin *self, const char *tenant, const char *session,
                                const char *op, const char *token, struct error *err);

/* Fails with the error of the `outcome` in such a reply, if it has one. */
bool admin_check_outcome(const json_object *reply, struct error *err);

/* Prints a line, or JSON, with all control characters escaped. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
void print_json(json_object *value);
