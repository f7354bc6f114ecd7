/* The interpreter's contexts. Each is a native context of the same name: of `code` jobs for
 * Python, and of `exec` jobs for bash. Each language has a default one, named after it. The others
 * are described by files in the sandbox, so every gateway finds them, also in a fork. */
#pragma once

#include "gateway/e2b/base/call.h"

enum code_language { LANGUAGE_PYTHON, LANGUAGE_BASH };

/* Its strings are borrowed. */
struct code_context {
    const char *id;
    enum code_language language;
    const char *cwd; /* absolute, or starting with ~ */
};

typedef void code_context_fn(struct e2b_call *call, const struct code_context *context);

/* The default context of a language, which may be NULL. False if it has refused the call. */
bool code_context_default(struct e2b_call *call, const char *language,
                          struct code_context *context);

/* Calls `fn`, perhaps at once, or refuses the call. It uses the call's `state` until then. */
void code_context_find(struct e2b_call *call, const char *id, code_context_fn *fn);

/* A new job that runs `code` there. */
json_object *code_context_job(const struct e2b_call *call, const struct code_context *context,
                              const char *code);

void handle_create_context(struct e2b_call *call);
void handle_list_contexts(struct e2b_call *call);
void handle_restart_context(struct e2b_call *call);
void handle_remove_context(struct e2b_call *call);
