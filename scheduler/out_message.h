/* A record that the scheduler has yet to write to Kafka. It owns its strings and its value. */
#pragma once

#include <sys/queue.h>

#include "lib/util/buf.h"

enum out_kind { OUT_RESULT, OUT_OUTPUT, OUT_DEAD_LETTER };

struct out_message {
    TAILQ_ENTRY(out_message) link; /* in its pending record's list, then in its topic's queue */
    enum out_kind kind;
    int64_t pending_id;
    int64_t seq; /* of an output chunk */
    char *key;
    char *traceparent; /* or NULL */
    char *reason;      /* set if and only if it goes to the dead topic */
    struct buf value;  /* NULL data is a null value */

    /* The publisher sets the rest. */
    struct topic_queue *queue;
    int64_t order;      /* of publisher_send calls */
    int64_t refused_ms; /* when its topic first refused it, or 0 */
    /* Kafka refuses a whole batch for one large record, so only a record that was sent alone is
     * known to be too large. */
    bool send_alone;
};

TAILQ_HEAD(out_messages, out_message);

struct out_message *out_message_new(enum out_kind kind);
void out_message_free(struct out_message *message);

/* Truncates a result's output, or a dead letter, to fit `limit`. False if it got no smaller. */
bool out_message_shrink(struct out_message *message, size_t limit);
