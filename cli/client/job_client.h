/* Sends jobs to Kafka and reads their replies. It recognises a reply by the `traceparent` that it
 * gave the job, which also works for a job whose id cannot be parsed. */
#pragma once

#include "cli/common/command.h"

struct client;

#define AUTO_CLIENT CLEANUP(client_cleanup)

/* Fails if Kafka does not answer within a few seconds. `call` must outlive the client. */
struct client *client_open(const struct invocation *call, struct error *err);
void client_cleanup(struct client **slot);

/* Sends a record unchanged. If that fails, client_next returns a result with the error. */
void client_send(struct client *client, struct bytes record, bool to_control_topic);

/* Gives the job an id if it has none, then sends it. */
void client_send_job(struct client *client, json_object *job, bool to_control_topic);

/* The number of jobs that have no result yet. */
size_t client_pending(const struct client *client);

/* Backpressure: whether few enough jobs are pending to send another. */
bool client_has_room(const struct client *client);

/* The next result or output record of this client's jobs, deduplicated, for the caller to release.
 * NULL if `timeout_ms` has passed, a signal arrived, or `fd` (unless -1) is readable. */
json_object *client_next(struct client *client, int fd, int timeout_ms);

/* Fails if a result may have been lost, or if no reply has arrived for --wait seconds. */
bool client_check_wait(const struct client *client, struct error *err);

/* A new job with the command's --tenant, --session and --profile. `op` may be NULL. */
json_object *client_new_job(const struct client *client, const char *type, const char *op);

/* Sends the job and waits, with `label` in a progress line. Returns the result for the caller to
 * release, or NULL with the job's error unless it is `completed`. */
json_object *client_run_job(struct client *client, json_object *job, const char *label,
                            struct error *err);

/* Fails with the job's error unless the result is `completed`. */
bool result_check(const json_object *result, struct error *err);

/* The exit code that a shell would report for the job's program. */
int result_exit_code(const json_object *result);

void result_log_warnings(const json_object *result);

/* Decodes a base64 member and writes it to `fd`. Returns 0, EBADMSG or the errno of the write. */
int result_write_output(const json_object *result, const char *key, int fd);
