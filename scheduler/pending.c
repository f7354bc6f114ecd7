/* Tracks a record from when it is read until Kafka has its result. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "proto/result.h"
#include "scheduler/job_metrics.h"

#define PENDING_OVERHEAD 512

struct pending_record *pending_open(struct scheduler *scheduler, struct incoming *incoming)
{
    struct pending_record *pending = mem_alloc(sizeof *pending);
    pending->id = ++scheduler->last_pending_id;
    snprintf(pending->key, sizeof pending->key, "%lld", (long long)pending->id);
    pending->partition = incoming->partition;
    pending->offset = incoming->message->offset;
    pending->read_us = clock_us();
    pending->size = incoming->message->len + PENDING_OVERHEAD;
    pending->envelope = incoming->job.envelope;
    pending->owner = incoming->owner;
    incoming->job.envelope = (struct envelope){0};
    incoming->owner = (struct owner){0};
    TAILQ_INIT(&pending->queued);
    offsets_open(&pending->partition->offsets, &pending->mark, pending->offset);
    map_put(&scheduler->pending, pending->key, pending);
    budget_add(&scheduler->budget, &pending->owner, pending->size);
    return pending;
}

static struct pending_record *pending_find(struct scheduler *scheduler, int64_t id)
{
    char key[24];
    snprintf(key, sizeof key, "%lld", (long long)id);
    return map_get(&scheduler->pending, key);
}

static struct out_message *take_queued(struct scheduler *scheduler, struct pending_record *pending)
{
    struct out_message *message = TAILQ_FIRST(&pending->queued);
    TAILQ_REMOVE(&pending->queued, message, link);
    publisher_reserve(scheduler->publisher, -(int64_t)message->value.len);
    return message;
}

void pending_free(struct scheduler *scheduler, struct pending_record *pending)
{
    while (!TAILQ_EMPTY(&pending->queued))
        out_message_free(take_queued(scheduler, pending));
    admission_dequeue(scheduler, pending);
    offsets_close(&pending->partition->offsets, &pending->mark);
    map_remove(&scheduler->pending, pending->key);
    budget_remove(&scheduler->budget, &pending->owner, pending->size);
    owner_free(&pending->owner);
    envelope_free(&pending->envelope);
    free(pending->entry.job);
    free(pending->entry.target);
    free(pending->entry.profile);
    free(pending->entry.op);
    free(pending->entry.process);
    buf_free(&pending->entry.body);
    buf_free(&pending->record);
    free(pending->rejection);
    free(pending);
}

static void acknowledge_output(struct scheduler *scheduler, const struct pending_record *pending,
                               int64_t seq)
{
    struct output_ack_args args = {.job = pending->entry.job, .seq = seq};
    script_send(scheduler->daemon.redis, script_output_ack(&args, NULL, NULL));
}

static void mark_stream_truncated(struct buf *value)
{
    AUTO_JS json_object *result = js_parse(buf_bytes(value));
    if (!js_get(result, "stream_truncated")) /* it was not streamed, or has no output */
        return;
    js_set_bool(result, "stream_truncated", true);
    buf_truncate(value, 0);
    buf_add_text(value, js_text(result).data);
}

/* A job has one message in flight at a time, because a retry would reorder them. */
static void publish(struct scheduler *scheduler, struct pending_record *pending,
                    struct out_message *message)
{
    if (pending->is_publishing) {
        TAILQ_INSERT_TAIL(&pending->queued, message, link);
        publisher_reserve(scheduler->publisher, (int64_t)message->value.len);
        return;
    }
    if (message->kind == OUT_OUTPUT && pending->stream == STREAM_ABANDONED) {
        acknowledge_output(scheduler, pending, message->seq);
        out_message_free(message);
        return;
    }
    if (message->kind == OUT_RESULT && pending->stream >= STREAM_INCOMPLETE)
        mark_stream_truncated(&message->value);

    const struct envelope *envelope = &pending->envelope;
    const char *topic =
        envelope->reply_to ? envelope->reply_to : pending->partition->route->results_topic;
    if (message->kind == OUT_DEAD_LETTER)
        topic = scheduler->daemon.config->dead_topic;
    /* A job's records share a partition, and so their order, even if it has no session. */
    message->key = mem_strdup(envelope->session ? envelope->session
                              : envelope->id    ? envelope->id
                                                : "");
    message->traceparent = mem_strdup(envelope->traceparent);
    message->pending_id = pending->id;
    pending->is_publishing = true;
    publisher_send(scheduler->publisher, topic, message);
}

void pending_answer(struct scheduler *scheduler, struct pending_record *pending,
                    struct bytes outcome, bool replayed)
{
    CRASH_POINT("heard");
    struct out_message *message = out_message_new(OUT_RESULT);
    result_wrap(&message->value, "result", &pending->envelope, outcome, replayed);
    pending->answered = true;
    pending->outcome_size = replayed ? 0 : outcome.len;
    job_metrics_observe(scheduler->metrics, &scheduler->incidents, pending, outcome, replayed);
    publish(scheduler, pending, message);
}

static json_object *source_of(const struct pending_record *pending)
{
    json_object *source = json_object_new_object();
    js_set_str(source, "topic", pending->partition->topic);
    js_set_int(source, "partition", pending->partition->number);
    js_set_int(source, "offset", pending->offset);
    return source;
}

void pending_reject(struct scheduler *scheduler, struct pending_record *pending,
                    const struct error *why)
{
    struct envelope *envelope = &pending->envelope;
    AUTO_JS json_object *outcome = json_object_new_object();
    outcome_set_error(outcome, envelope->type, why);

    if (!envelope->id) {
        struct out_message *message = out_message_new(OUT_DEAD_LETTER);
        message->reason = mem_printf("%s at offset %lld: %s", pending->partition->name,
                                     (long long)pending->offset, why->message);
        message->value = pending->record;
        pending->record = (struct buf){0};
        publish(scheduler, pending, message);
    } else if (why->code == ERROR_ID_CONFLICT) {
        /* With the id, clients would mistake this for the result of the other job. */
        js_set_str(outcome, "conflicting_id", envelope->id);
        mem_set(&envelope->id, NULL);
    }
    if (!envelope->id)
        js_set(outcome, "source", source_of(pending));
    pending_answer(scheduler, pending, js_text(outcome), false);
}

void pending_output(struct scheduler *scheduler, struct pending_record *pending, struct bytes chunk,
                    int64_t seq)
{
    if (seq < pending->next_seq || chunk.len < 2)
        return;
    /* Unless the inbox was lost, the skipped chunks were published by another scheduler. */
    if (seq > pending->next_seq && pending->stream == STREAM_INBOX_LOST)
        pending->stream = STREAM_INCOMPLETE;
    pending->next_seq = seq + 1;
    AUTO_FREE char *content = mem_printf("{\"seq\":%lld,%s", (long long)seq, chunk.data + 1);
    struct out_message *message = out_message_new(OUT_OUTPUT);
    message->seq = seq;
    result_wrap(&message->value, "output", &pending->envelope, bytes_of(content), false);
    publish(scheduler, pending, message);
}

void pending_on_published(void *arg, const struct out_message *message)
{
    struct scheduler *scheduler = arg;
    struct pending_record *pending = pending_find(scheduler, message->pending_id);
    inbox_read(scheduler);
    if (!pending) /* its partition has gone to another scheduler */
        return;
    if (message->kind == OUT_OUTPUT) {
        if (message->reason)
            pending->stream = STREAM_ABANDONED;
        acknowledge_output(scheduler, pending, message->seq);
    }
    pending->is_publishing = false;
    while (!pending->is_publishing && !TAILQ_EMPTY(&pending->queued))
        publish(scheduler, pending, take_queued(scheduler, pending));
    if (!pending->is_publishing && pending->answered) {
        CRASH_POINT("published");
        retention_add_delivered(scheduler, pending);
        pending_free(scheduler, pending);
        consumer_on_progress(scheduler->consumer);
    }
}
