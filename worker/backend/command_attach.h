/* The long-lived `attach` commands of one instance, and what is known of those that got no answer.
 */
#pragma once

#include <pthread.h>

#include "lib/util/map.h"
#include "worker/backend/backend.h"

/* Zero-initialise it. Any thread may use it. */
struct attaches {
    pthread_mutex_t lock;
    struct map silences; /* by the sandbox's name */
};

/* The attaches to one sandbox since the last that was answered. */
struct silence_report {
    int count;
    int64_t span_ms;
};

/* The command ends with the wire. */
bool attaches_start(struct attaches *attaches, const char *name, const json_object *argv,
                    struct wire *wire, struct error *err);

/* Appends to `words` what the last of them wrote to its standard error. */
struct silence_report attaches_report(struct attaches *attaches, const char *name,
                                      struct buf *words);
void attaches_forget(struct attaches *attaches, const char *name);
void attaches_free(struct attaches *attaches);
