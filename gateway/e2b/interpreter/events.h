/* The events in the reply to /execute, as made from a job's result. */
#pragma once

#include "lib/util/js.h"

/* Each adds to the array `events`. */

void events_add_output(json_object *events, const char *channel, struct bytes text);

/* A line on standard error, for what the protocol has no field for. */
void events_add_notice(json_object *events, const char *format, ...) PRINTF_LIKE(2, 3);

void events_add_error(json_object *events, const char *name, const char *value,
                      const char *traceback);

/* All that follows the output of a `code` or `exec` job. */
void events_add_result(json_object *events, const json_object *result);
