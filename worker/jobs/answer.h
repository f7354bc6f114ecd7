/* From what a guest answers to what an outcome says. */
#pragma once

#include "lib/util/field.h"
#include "worker/session/private.h"

#define DEFAULT_OUTPUT_LIMIT 65536

/* The job's `field`, else `fallback`; but at most `most`, with a warning if the job asked for more.
 */
int64_t answer_limit(struct work *work, const char *field, int64_t fallback, int64_t most);

/* How many bytes a result is sure to hold, as base64 or as text that may need escapes. */
int64_t answer_room(const struct work *work, bool base64);

/* Copies those of `fields` that the answer has in the right form. */
void answer_copy(json_object *to, const json_object *answer, const struct field *fields);

/* Sets `exit_code` and `signal`, each to null if it has none. Returns the first, or -1. */
int64_t answer_copy_end(json_object *to, const json_object *answer);

/* Sets `key` to bytes as base64 or text. Returns whether any were replaced. */
bool answer_set_output(json_object *to, const char *key, struct bytes data, bool base64);

/* Appends the bytes of a job's `field`, which are in its `encoding`. */
bool job_add_data(struct buf *out, const json_object *job, const char *field, struct error *err);
