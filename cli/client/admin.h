/* What the operator's commands share. Their scripts reply with a JSON object as text, or with
 * "empty" or "recovering" if Redis cannot tell the truth. */
#pragma once

#include "cli/client/redis_sync.h"
#include "cli/common/command.h"

struct console {
    struct inquiry inquiry;
    double timeout_sec; /* --wait; 0 is for ever */
    int64_t began_ms;
};

#define AUTO_CONSOLE CLEANUP(console_close)
#define USUAL_TIMEOUT_SEC 120

bool console_open(struct console *self, const struct invocation *call, double usual_patience_sec,
                  struct error *err);
void console_close(struct console *self);

/* Runs a script with the arguments up to the first NULL, and returns a new object. It waits for the
 * end of a recovery. */
json_object *console_ask(struct console *self, enum script script, const char *const *args,
                         struct error *err);

/* Sleeps between two looks. Once patience is over it fails, saying that `what` is still so. */
bool console_pause(struct console *self, const char *what, struct error *err);

/* Visits the sessions of `tenant`, or with "" all, the latest first, until `fn` returns false. It
 * fails if `fn` has set an error. A row is that of session_list.lua. */
typedef bool session_row_fn(void *arg, json_object *row, struct error *err);
bool console_each_session(struct console *self, const char *tenant, session_row_fn *fn, void *arg,
                          struct error *err);

/* Runs session_kill.lua. Calls with the same `token` are about the same job. */
json_object *console_kill(struct console *self, const char *tenant, const char *session,
                          const char *op, const char *token, struct error *err);

/* Fails with the error of the `outcome` in such a reply, if it has one. */
bool console_check_outcome(const json_object *reply, struct error *err);

/* Prints a line, or JSON, with all control characters escaped. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
void print_json(json_object *value);
