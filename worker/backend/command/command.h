/* The command backend: the operator's own commands create, attach to, list and destroy sandboxes.
 * docs/command.md gives the contract of each command, and the placeholders. */
#pragma once

#include <pthread.h>

#include "lib/util/map.h"
#include "worker/backend/backend.h"

struct command_instance {
    struct backend_instance instance;
    pthread_mutex_t lock;
    struct map unanswered; /* sandbox name to its unanswered attaches; guarded by `lock` */
};

/* The attaches to one sandbox since the last that got a response. */
struct attach_failures {
    int count;
    int64_t span_ms;
};

/* Starts the attach command. Closing the transport kills it. */
bool attach_start(struct backend_instance *instance, const char *name, struct transport *transport,
                  struct error *err);

/* Also appends the stderr of the latest unanswered attach to `stderr_text`. */
struct attach_failures attach_get_failures(struct command_instance *self, const char *name,
                                           struct buf *stderr_text);
void attach_clear_failures(struct command_instance *self, const char *name);
void attach_free_failures(struct backend_instance *instance);

/* A template is an argument list with placeholders. Each scope allows those of the earlier ones. */
enum command_scope { SCOPE_INSTANCE, SCOPE_SANDBOX, SCOPE_CREATE };

/* Fails, naming the argument, at a stray brace or a placeholder that `scope` does not allow. */
bool template_check(const json_object *template, enum command_scope scope, struct error *err);

/* Whether a checked template has the placeholder, which is given without braces. */
bool template_uses(const json_object *template, const char *placeholder);

/* Expands a checked template into a new array. `spec` needs only the fields of its scope. */
json_object *template_expand(const json_object *template, const struct backend_instance *instance,
                             const struct sandbox_spec *spec);
