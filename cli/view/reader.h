/* Reads Redis in batches of plain commands. It runs no script, so the ACL +@read is enough.
 * It blocks, and belongs to one thread at a time. After a failure it reconnects. */
#pragma once

#include "coord/keys.h"
#include "lib/redis/redis.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define AUTO_READER CLEANUP(reader_close)

/* Set `config`, and zero the rest. */
struct reader {
    const struct config *config;
    struct redis *redis;
    json_object *replies;
    struct error failure;
};

/* Adds a command to the batch. Its key is the prefix, `key` and `id`. `more` may be NULL. */
void reader_add(struct reader *self, const char *verb, const char *key, const char *id,
                const char *const *more);

/* Waits for the batch. Returns a new array of its replies: arrays, numbers, valid UTF-8 and null.
 */
json_object *reader_run(struct reader *self, struct error *err);
void reader_close(struct reader *self);

/* A reply that is a number, or the text of one. */
int64_t reply_number_at(const json_object *replies, size_t index);

/* A new object from a flat list of fields and values. The fields in `numbers` become numbers, and
 * with NULL all do. */
json_object *reply_to_object(const json_object *fields, const char *const *numbers);
