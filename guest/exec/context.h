/* The guest's part of a command's context. The worker keeps the context, and sends it with each
 * command. The shell reports its state before and after the script (context.sh), and the reply has
 * the difference. None of it passes through a saved file. */
#pragma once

#include "proto/guest.h"

#define CONTEXT_REPORT_FD 15 /* in the shell; as in context.sh */

/* --- In the guest --- */

/* Removes the context's directory from an exec_request if that cannot be entered, and returns
 * whether it did. */
bool context_drop_missing_workdir(json_object *message);

/* A file in memory for the shell's reports. -1 with errno on failure. */
int context_open_report(void);

/* A new shell_context with what the script has changed. NULL if the shell did not report its end.
 */
json_object *context_read_changes(int report);

/* --- In the shim --- */

void context_set_variables(const json_object *context, json_object *variables);

/* Changes to the context's directory, and sets PWD. If it cannot, it says so on `errors`. */
void context_enter(const json_object *context, json_object *variables, int errors);

/* Appends the arguments that go between "sh -c" and a script, so that the shell reports. */
void context_add_wrapper(json_object *words);
