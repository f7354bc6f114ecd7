#include "cli/client.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/token.h"
#include "proto/result.h"
#include "proto/text.h"
#include "scheduler/kafka.h"

#define REACH_MS 10000

struct sent {
    struct envelope envelope; /* its traceparent is its key */
    size_t size;
    int64_t next_seq;
};

/* A reply topic. */
struct feed {
    char *name;
    rd_kafka_topic_t *topic;
    int partitions;
    int64_t *expected; /* the next offset of each */
};

struct client {
    const struct config *config;
    bool builtin;
    rd_kafka_t *producer;
    rd_kafka_t *consumer;
    rd_kafka_queue_t *queues[2]; /* replies, and delivery reports */
    int bell;
    struct map feeds;

    char trace[33];
    uint64_t count;
    struct map pending;
    size_t pending_bytes;
    json_object *refusals; /* results made here */
    int64_t heard_ms;
    bool missed;
};

static size_t max_record(const struct client *client)
{
    return (size_t)(client->builtin ? BUILTIN_MAX_RECORD : client->config->max_job_bytes);
}

static void forget(struct client *client, struct sent *sent)
{
    map_remove(&client->pending, sent->envelope.traceparent);
    client->pending_bytes -= sent->size;
    envelope_free(&sent->envelope);
    free(sent);
}

static void refuse(struct client *client, struct sent *sent, const struct error *why)
{
    AUTO_JS json_object *outcome = json_object_new_object();
    AUTO_BUF struct buf result = {0};
    outcome_set_error(outcome, sent->envelope.type, why);
    result_wrap(&result, "result", &sent->envelope, js_text(outcome), false);
    json_object_array_add(client->refusals, js_parse(buf_bytes(&result)));
}

static void refuse_for_kafka(struct client *client, struct sent *sent, rd_kafka_resp_err_t failure)
{
    struct error why;
    if (failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
        error_set(&why, ERROR_TOO_LARGE,
                  "the job is %zu bytes, which is over the topic's max.message.bytes: send large "
                  "files with `boxfleet blob put`",
                  sent->size);
    else
        error_set(&why, ERROR_NO_WORKER,
                  "Kafka did not take the job (%s): start a scheduler, which makes the topics",
                  rd_kafka_err2str(failure));
    refuse(client, sent, &why);
}

static void on_delivery(rd_kafka_t *kafka, const rd_kafka_message_t *message, void *arg)
{
    (void)kafka;
    struct client *client = arg;
    AUTO_FREE char *key = message->_private;
    struct sent *sent = map_get(&client->pending, key);
    if (sent && message->err)
        refuse_for_kafka(client, sent, message->err);
}

/* Finds the end of each partition, so that no reply to a job that is sent from now on is missed. */
static rd_kafka_resp_err_t start_feed(struct client *client, struct feed *feed)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure =
        rd_kafka_metadata(client->consumer, 0, feed->topic, &metadata, REACH_MS);
    if (failure)
        return failure;
    int count = metadata->topic_cnt ? metadata->topics[0].partition_cnt : 0;
    rd_kafka_metadata_destroy(metadata);
    if (!count)
        return RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;

    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++)
        rd_kafka_topic_partition_list_add(ends, feed->name, i)->offset = RD_KAFKA_OFFSET_END;
    failure = rd_kafka_offsets_for_times(client->consumer, ends, REACH_MS);
    feed->expected = mem_alloc((size_t)count * sizeof *feed->expected);
    for (int i = 0; !failure && i < count; i++) {
        const rd_kafka_topic_partition_t *end =
            rd_kafka_topic_partition_list_find(ends, feed->name, i);
        feed->expected[i] = end->offset;
        failure = end->err;
        if (!failure &&
            rd_kafka_consume_start_queue(feed->topic, i, end->offset, client->queues[0]) != 0)
            failure = rd_kafka_last_error();
        feed->partitions += !failure;
    }
    rd_kafka_topic_partition_list_destroy(ends);
    return failure;
}

static void feed_free(struct feed *feed)
{
    for (int i = 0; i < feed->partitions; i++)
        rd_kafka_consume_stop(feed->topic, i);
    if (feed->topic)
        rd_kafka_topic_destroy(feed->topic);
    free(feed->expected);
    free(feed->name);
    free(feed);
}

static bool listen_to(struct client *client, const char *topic, struct error *err)
{
    if (map_get(&client->feeds, topic))
        return true;
    struct feed *feed = mem_alloc(sizeof *feed);
    *feed = (struct feed){mem_strdup(topic), rd_kafka_topic_new(client->consumer, topic, NULL)};
    rd_kafka_resp_err_t failure = feed->topic ? start_feed(client, feed) : rd_kafka_last_error();
    if (!failure) {
        map_put(&client->feeds, feed->name, feed);
        return true;
    }
    feed_free(feed);
    return error_set(err, ERROR_NOT_FOUND, "the reply topic %s cannot be read (%s): %s", topic,
                     rd_kafka_err2str(failure),
                     text_equal(topic, client->config->results_topic)
                         ? "start a scheduler, which makes it"
                         : "create it, or leave \"reply_to\" out");
}

static bool connect_both(struct client *client, struct error *err)
{
    const struct config *config = client->config;
    rd_kafka_conf_t *conf = kafka_producer_conf(config, config->max_job_bytes, err);
    if (!conf)
        return false;
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    if (!(client->producer = kafka_new(RD_KAFKA_PRODUCER, conf, err)) ||
        !kafka_reach(client->producer, config, REACH_MS, &client->builtin, err) ||
        !(conf = kafka_consumer_conf(config, NULL, client->builtin, err)) ||
        !(client->consumer = kafka_new(RD_KAFKA_CONSUMER, conf, err)))
        return false;

    client->queues[0] = rd_kafka_queue_new(client->consumer);
    client->queues[1] = rd_kafka_queue_get_main(client->producer);
    for (size_t i = 0; i < COUNT_OF(client->queues); i++)
        rd_kafka_queue_io_event_enable(client->queues[i], client->bell, &(eventfd_t){1},
                                       sizeof(eventfd_t));
    return listen_to(client, config->results_topic, err);
}

struct client *client_open(const struct config *config, struct error *err)
{
    AUTO_CLIENT struct client *client = mem_alloc(sizeof *client);
    client->config = config;
    client->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    client->refusals = json_object_new_array();
    token_make(client->trace, sizeof client->trace);
    return connect_both(client, err) ? STEAL(client) : NULL;
}

void client_send(struct client *client, struct bytes record, bool to_control_topic)
{
    const struct config *config = client->config;
    struct job job;
    struct error why;
    job_parse(&job, record, &(struct job_rules){max_record(client), config->results_topic}, &why);
    js_cleanup(&job.body);
    struct sent *sent = mem_alloc(sizeof *sent);
    *sent = (struct sent){job.envelope, record.len};
    const struct envelope *envelope = &sent->envelope;
    sent->envelope.traceparent =
        mem_printf("00-%s-%016llx-00", client->trace, (unsigned long long)++client->count);
    if (!map_count(&client->pending))
        client->heard_ms = clock_ms();
    map_put(&client->pending, envelope->traceparent, sent);
    client->pending_bytes += sent->size;

    if (record.len > max_record(client) && client->builtin)
        error_set(
            &why, ERROR_TOO_LARGE,
            "the job is %zu bytes, and the built-in broker takes at most %d: send large files "
            "with `boxfleet blob put`",
            record.len, BUILTIN_MAX_RECORD);
    if (record.len > max_record(client) ||
        (envelope->reply_to && !listen_to(client, envelope->reply_to, &why))) {
        refuse(client, sent, &why);
        return;
    }
    /* Jobs without a session share a key too, so that they keep their order. */
    const char *key = envelope->session ? envelope->session : envelope->tenant;
    AUTO_FREE char *opaque = mem_strdup(envelope->traceparent);
    rd_kafka_resp_err_t failure = rd_kafka_producev(
        client->producer,
        RD_KAFKA_V_TOPIC(to_control_topic ? config->control_topic : config->jobs_topic),
        RD_KAFKA_V_KEY(key, strlen(key)), RD_KAFKA_V_VALUE((void *)record.data, record.len),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_HEADER("traceparent", opaque, -1),
        RD_KAFKA_V_OPAQUE(opaque), RD_KAFKA_V_END);
    if (failure)
        refuse_for_kafka(client, sent, failure);
    else
        (void)STEAL(opaque);
}

void client_send_job(struct client *client, json_object *job, bool to_control_topic)
{
    if (!js_get(job, "id"))
        js_setf(job, "id", "cli-%.16s-%llu", client->trace, (unsigned long long)client->count + 1);
    client_send(client, js_text(job), to_control_topic);
}

size_t client_pending(const struct client *client)
{
    return map_count(&client->pending);
}

/* The built-in broker keeps 5 MiB a partition, whether or not it has been read. */
bool client_has_room(const struct client *client)
{
    return client->builtin ? client_pending(client) < 64 && client->pending_bytes < 2 * MIB
                           : client_pending(client) < 2000 && client->pending_bytes < 32 * MIB;
}

static void check_offset(struct client *client, const rd_kafka_message_t *message)
{
    struct feed *feed = map_get(&client->feeds, rd_kafka_topic_name(message->rkt));
    if (!feed || message->partition >= feed->partitions)
        return;
    int64_t expected = feed->expected[message->partition];
    feed->expected[message->partition] = message->offset + 1;
    if (message->offset <= expected || kafka_oldest(client->consumer, message) <= expected)
        return;
    log_error(
        "RECORDS WERE LOST: Kafka deleted offsets %lld to %lld of %s:%d before they were read%s",
        (long long)expected, (long long)message->offset - 1, feed->name, message->partition,
        client->builtin ? ". The built-in broker keeps only 5 MiB a partition" : "");
    client->missed = true;
}

/* Returns the record if it is new, and for one of this client's jobs. */
static json_object *accept_record(struct client *client, json_object *given, const char *trace)
{
    AUTO_JS json_object *record = given;
    struct sent *sent = trace && record ? map_get(&client->pending, trace) : NULL;
    if (!sent)
        return NULL;
    client->heard_ms = clock_ms();
    if (text_equal(js_str(record, "kind"), "result")) {
        forget(client, sent);
    } else {
        int64_t seq = js_int(record, "seq", -1);
        if (seq < sent->next_seq)
            return NULL;
        sent->next_seq = seq + 1;
    }
    js_remove(record, "traceparent");
    return STEAL(record);
}

static json_object *next_waiting(struct client *client)
{
    json_object *record = NULL;
    rd_kafka_poll(client->producer, 0);
    rd_kafka_poll(client->consumer, 0);
    while (!record && js_len(client->refusals)) {
        json_object *refusal = json_object_get(js_at(client->refusals, 0));
        json_object_array_del_idx(client->refusals, 0, 1);
        record = accept_record(client, refusal, js_str(refusal, "traceparent"));
    }
    for (rd_kafka_message_t *message;
         !record && (message = rd_kafka_consume_queue(client->queues[0], 0));) {
        AUTO_FREE char *trace = message->err ? NULL : kafka_header(message, "traceparent");
        if (!message->err)
            check_offset(client, message);
        if (trace && map_get(&client->pending, trace))
            record = accept_record(client, js_parse((struct bytes){message->payload, message->len}),
                                   trace);
        rd_kafka_message_destroy(message);
    }
    return record;
}

json_object *client_next(struct client *client, int fd, int timeout_ms)
{
    for (int64_t deadline_ms = clock_ms() + timeout_ms;;) {
        eventfd_t rings;
        eventfd_read(client->bell, &rings);
        json_object *record = next_waiting(client);
        struct pollfd fds[] = {{client->bell, POLLIN, 0}, {fd, POLLIN, 0}};
        int64_t left_ms = deadline_ms - clock_ms();
        if (record || left_ms <= 0 || poll(fds, COUNT_OF(fds), (int)left_ms) <= 0 || fds[1].revents)
            return record;
    }
}

bool client_may_wait(const struct client *client, double patience_sec, struct error *err)
{
    enum { AFTER_A_GAP_SEC = 10 };
    double quiet_sec = (double)(clock_ms() - client->heard_ms) / 1000;
    if (client_pending(client) && client->missed && quiet_sec > AFTER_A_GAP_SEC)
        return error_set(err, ERROR_SYSTEM,
                         "%zu jobs have no result, which may have been among the lost records",
                         client_pending(client));
    return !client_pending(client) || patience_sec <= 0 || quiet_sec < patience_sec ||
           error_set(
               err, ERROR_SYSTEM,
               "jobs that may still run (%zu) have had no answer for %g s: see `boxfleet status`",
               client_pending(client), patience_sec);
}

void client_cleanup(struct client **slot)
{
    struct client *client = STEAL(*slot);
    if (!client)
        return;
    if (client->producer) {
        rd_kafka_flush(client->producer, 1000);
        rd_kafka_purge(client->producer, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_poll(client->producer, 0);
    }
    MAP_EACH (item, &client->feeds)
        feed_free(item.value);
    MAP_EACH (item, &client->pending)
        forget(client, item.value);
    for (size_t i = 0; i < COUNT_OF(client->queues) && client->queues[i]; i++) {
        rd_kafka_queue_io_event_enable(client->queues[i], -1, NULL, 0);
        rd_kafka_queue_destroy(client->queues[i]);
    }
    if (client->consumer)
        rd_kafka_destroy(client->consumer);
    if (client->producer)
        rd_kafka_destroy(client->producer);
    map_free(&client->feeds);
    map_free(&client->pending);
    json_object_put(client->refusals);
    close(client->bell);
    free(client);
}
