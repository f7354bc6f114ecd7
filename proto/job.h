/* A Kafka record read as a job. */
#pragma once

#include "lib/config/config.h"

/* Who asked, and where the answer goes. Any part but the tenant may be NULL. */
struct envelope {
    char *id;
    char *type;
    char *tenant;
    char *session;
    char *reply_to;
    char *meta; /* as JSON */
    char *traceparent;
};

struct job {
    struct envelope envelope;
    int64_t expires_ms; /* 0 if it never does */

    /* The job in normal form, less what may differ when it is sent again. Two records are the same
     * job exactly if their bodies have the same text. NULL if the job is invalid. */
    json_object *body;
};

struct job_rules {
    size_t max_bytes;
    const char *reply_prefix;
    const char *tenant; /* the one that the topic is bound to, or NULL */
};

/* Fills in *job, which the caller frees either way. After a failure the envelope holds whatever
 * could be read and trusted, so that the rejection finds its sender. */
bool job_parse(struct job *job, struct bytes record, const struct job_rules *rules,
               struct error *err);

/* Its two steps, for a sender that completes a job before it checks it. */
json_object *job_decode(struct bytes record, struct error *err);
bool job_read(struct job *job, json_object *object, const struct job_rules *rules,
              struct error *err);

void job_free(struct job *job);
void envelope_free(struct envelope *envelope);
