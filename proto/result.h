/* Results. An *outcome* is what happened to a job, and is stored once. A result is an outcome
 * inside the envelope of one record that asked for it. */
#pragma once

#include "proto/job.h"

#define RESULT_VERSION 1

/* Sets the status that the error calls for, `ok`, and `error`. An exec gets the output fields that
 * it lacks, so that readers find them in every result. */
void outcome_set_error(json_object *outcome, const char *type, const struct error *err);

/* Adds to `warnings`, which is bounded and has no duplicates. */
void outcome_warn(json_object *outcome, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends a record of this `kind`. `content` is the text of a JSON object that is not empty. */
void result_wrap(struct buf *out, const char *kind, const struct envelope *envelope,
                 struct bytes content, bool replayed);

/* Truncates a result or outcome to at most `limit` bytes of JSON, and flags what it truncates. In
 * order: collected files become blob ids, then the largest field shrinks. False if it cannot fit.
 */
bool result_fit(json_object *result, size_t limit);
