/* Finds an exposure by its id, in the Redis of whichever fleet has it. Anyone can ask for any id,
 * so answers are cached for a moment, and the rate of lookups that find nothing is bounded. */
#pragma once

#include "gateway/core/call.h"

struct directory;

/* Valid during the callback. */
struct directory_entry {
    const char *tenant;
    const char *session; /* TENANT:NAME */
    const char *address; /* of its worker's listener, or NULL */
    bool may_have_sandbox;
    bool is_paused;
    bool is_suspended;
    json_object *record;
    struct exposure exposure; /* read from `record` */
};

enum directory_answer {
    DIRECTORY_FOUND,
    DIRECTORY_UNKNOWN,
    DIRECTORY_UNAVAILABLE, /* ask again later */
};

/* `entry` is NULL unless it was found. */
typedef void directory_fn(void *arg, enum directory_answer answer,
                          const struct directory_entry *entry);

struct directory *directory_new(const struct gateway *gateway);
void directory_free(struct directory *directory); /* after Redis's connection */

/* NULL unless it was found within the last second. Valid until the loop's next callback. */
const struct directory_entry *directory_cached(struct directory *directory, const char *id);

/* Whether a request that a cached entry refuses may look it up again. It is false while too many
 * have done so of late. */
bool directory_may_recheck(struct directory *directory);

/* False, with no callback, if too many lookups have found nothing of late, or wait for Redis. */
bool directory_fetch(struct directory *directory, const char *id, directory_fn *fn, void *arg);
