/* What a scheduler has dropped, refused or could not deliver. Each incident is counted for the
 * metrics, and the latest of each kind stays in Redis for a while, for `status` to show. */
#pragma once

#include "coord/scripts.h"

enum incident_kind {
    INCIDENT_JOBS_LOST,   /* Kafka lost or deleted records */
    INCIDENT_READ_FAILED, /* Kafka refused a fetch or a commit, or sent what cannot be decoded */
    INCIDENT_UNDELIVERED, /* a record for a client went to the dead topic */
    INCIDENT_UNREADABLE,  /* a record was not a valid job */
    INCIDENT_REFUSED,     /* a job was rejected by the fleet's rules, whatever it asked for */
    INCIDENT_KINDS
};

struct incident_type {
    const char *name;  /* in the metric's label and in the Redis key */
    const char *stage; /* the `where` of the problem in `status` */
    int64_t shown_ms;
};

extern const struct incident_type incident_types[INCIDENT_KINDS];

/* Zero-initialise it. */
struct incidents {
    struct incident {
        int64_t count;
        int64_t shown_until_ms;
        char message[512];
    } of_kind[INCIDENT_KINDS];
};

/* The message is a sentence for operators. Topics and tenants are the only user text in it. */
void incidents_add(struct incidents *incidents, enum incident_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Lists those that `status` should still show, at most INCIDENT_KINDS, and returns their count. */
size_t incidents_recent(const struct incidents *incidents, struct recent_incident *recent);
void incidents_write_metrics(const struct incidents *incidents, struct buf *out);
