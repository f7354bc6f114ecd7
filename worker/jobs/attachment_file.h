/* The `files` and `skipped` of attachment results. */
#pragma once

#include "worker/session/job_run.h"

/* A sink that keeps the first bytes of what it passes on. */
struct peek {
    struct sink next;
    size_t max;
    struct buf head;
};

struct sink peek_sink(struct peek *peek);

/* A new {name, path, media, mime, size, sha256}. `claimed` is the sender's media type, or NULL. */
json_object *attachment_describe(const char *dir, const char *name, int64_t size,
                                 const char *digest, struct bytes head, const char *claimed);

void attachment_skip(json_object *skipped, const char *name, const char *code, const char *reason);

/* Stores an outcome with a long list of files as a blob too, named by `result_blob`. A result may
 * have to be truncated to fit its topic, and such a list cannot be asked for again. Blocks. */
bool attachment_store_outcome(struct job_run *job, struct error *err);
