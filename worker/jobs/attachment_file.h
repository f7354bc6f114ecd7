/* The `files` and `skipped` of attachment results. */
#pragma once

#include "lib/fs/tar.h"
#include "lib/util/js.h"

/* A sink that keeps the first bytes of what it passes on. */
struct peek {
    struct sink next;
    size_t most;
    struct buf head;
};

struct sink peek_sink(struct peek *peek);

/* A new {name, path, media, mime, size, sha256}. `claimed` is the sender's media type, or NULL. */
json_object *attachment_describe(const char *folder, const char *name, int64_t size,
                                 const char *digest, struct bytes head, const char *claimed);

void attachment_skip(json_object *skipped, const char *name, const char *code, const char *reason);
