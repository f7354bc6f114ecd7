/* The messages of envd's process service. These are pure functions, and safe on any input. A
 * json_object that one returns is the caller's. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

/* The names of the native processes that the service starts, and so lists. */
#define ENVD_NAME_PREFIX "envd-"

/* An unsigned number from a header, or 0 if it is NULL or malformed. */
int64_t envd_parse_number(const char *text);

/* The same from a member, which may be a number or its digits. */
int64_t envd_number(const json_object *message, const char *key);

/* Adds the program of a StartRequest to a `start` job. Its label gets what List shows. */
bool envd_read_start(const json_object *request, json_object *job, struct error *err);

/* Adds the size of a PTY message, if it has one, to a job. */
void envd_read_size(const json_object *pty, json_object *job);

/* Appends the bytes of a ProcessInput. */
bool envd_read_input(const json_object *input, struct buf *out, struct error *err);

/* The native name of a SendSignalRequest's signal, or NULL. */
const char *envd_read_signal(const json_object *request);

/* The ProcessInfo of each running process in the result of a `list`. */
json_object *envd_describe_processes(const json_object *result);

/* The EndEvent for a result with a process's exit. */
json_object *envd_describe_end(const json_object *result);
