/* A Kafka client for commands. It reads reply topics from their end, and knows its own records by
 * the `traceparent` that it gave each job, which also works for jobs that have no readable id. */
#pragma once

#include "lib/config/config.h"

struct client;

#define AUTO_CLIENT CLEANUP(client_cleanup)

/* Fails if Kafka does not answer within a few seconds. */
struct client *client_open(const struct config *config, struct error *err);
void client_cleanup(struct client **slot);

/* Sends a record as it is. If it cannot be sent, it gets a `rejected` result that says why. */
void client_send(struct client *client, struct bytes record, bool to_control_topic);

/* Gives the job an id if it has none, then sends it. */
void client_send_job(struct client *client, json_object *job, bool to_control_topic);

size_t client_pending(const struct client *client);

/* Whether few enough jobs are unanswered to send another. */
bool client_has_room(const struct client *client);

/* The next result or output record of this client's jobs, for the caller to release. Each comes
 * once. NULL if `timeout_ms` has passed, a signal came, or `fd` (unless -1) is readable. */
json_object *client_next(struct client *client, int fd, int timeout_ms);

/* Fails if records may have been missed, or no answer has come for `timeout_sec` (0: for ever). */
bool client_check_wait(const struct client *client, double timeout_sec, struct error *err);
