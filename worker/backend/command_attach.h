/* The command backend: the operator's own commands create, attach to, list and destroy sandboxes.
 * docs/command.md gives the contract of each command, and the placeholders. */
#pragma once

#include <pthread.h>

#include "lib/util/map.h"
#include "worker/backend/backend.h"

struct command_site {
    struct backend_instance instance;
    pthread_mutex_t lock;
    struct map silences; /* sandbox name to its unanswered attaches; guarded by `lock` */
};

/* The attaches to one sandbox since the last that got a response. */
struct silence_report {
    int count;
    int64_t span_ms;
};

/* Starts the attach command. Closing the wire kills it. */
bool attaches_start(struct backend_instance *instance, const char *name, struct wire *wire,
                    struct error *err);

/* Also appends the stderr of the latest unanswered attach to `words`. */
struct silence_report attaches_report(struct command_site *self, const char *name,
                                      struct buf *words);
void attaches_forget(struct command_site *self, const char *name);
void attaches_free(struct backend_instance *instance);

/* A template is an argument list with placeholders. Each scope allows those of the earlier ones. */
enum command_scope { SCOPE_SITE, SCOPE_SANDBOX, SCOPE_ORDER };

/* Fails, naming the argument, at a stray brace or a placeholder that `scope` does not allow. */
bool command_line_check(const json_object *line, enum command_scope scope, struct error *err);

/* Whether a checked template has the placeholder, which is given without braces. */
bool command_line_uses(const json_object *line, const char *placeholder);

/* Expands a checked template into a new array. `order` needs only the fields of its scope. */
json_object *command_line_fill(const json_object *line, const struct backend_instance *instance,
                               const struct sandbox_order *order);
