#include <stdio.h>
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "proto/result.h"
#include "scheduler/job_metrics.h"

#define PENDING_OVERHEAD 512

struct held_record {
    STAILQ_ENTRY(held_record) link;
    struct record record;
};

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
    STAILQ_INIT(&pending->held);
    offsets_open(&pending->partition->offsets, &pending->mark, pending->offset);
    map_put(&scheduler->pending, pending->key, pending);
    budget_add(&scheduler->budget, &pending->owner, pending->size);
    return pending;
}

struct pending_record *pending_find(struct scheduler *scheduler, int64_t number)
{
    char key[24];
    snprintf(key, sizeof key, "%lld", (long long)number);
    return map_get(&scheduler->pending, key);
}

static struct record take_held(struct scheduler *scheduler, struct pending_record *pending)
{
    AUTO_FREE struct held_record *held = STAILQ_FIRST(&pending->held);
    STAILQ_REMOVE_HEAD(&pending->held, link);
    publisher_reserve(scheduler->publisher, -(int64_t)held->record.value.len);
    return held->record;
}

void pending_free(struct scheduler *scheduler, struct pending_record *pending)
{
    while (!STAILQ_EMPTY(&pending->held)) {
        struct record record = take_held(scheduler, pending);
        buf_free(&record.value);
    }
    admission_dequeue(scheduler, pending);
    offsets_close(&pending->partition->offsets, &pending->mark);
    map_remove(&scheduler->pending, pending->key);
    budget_remove(&scheduler->budget, &pending->owner, pending->size);
    owner_free(&pending->owner);
    envelope_free(&pending->envelope);
    buf_free(&pending->entry.words);
    buf_free(&pending->record);
    free(pending->rejection);
    free(pending);
}

static void acknowledge_output(struct scheduler *scheduler, const struct pending_record *pending,
                               int64_t seq)
{
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_OUTPUT_ACK);
    command_addf(&command, "%s:%s", pending->envelope.tenant, pending->envelope.id);
    command_add_int(&command, seq);
    redis_send(scheduler->daemon.redis, &command, NULL, NULL);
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

/* A job has one record at a time on its way, since one that is retried would lose its place. */
static void publish(struct scheduler *scheduler, struct pending_record *pending,
                    struct record *record)
{
    if (pending->is_publishing) {
        struct held_record *held = mem_alloc(sizeof *held);
        held->record = *record;
        STAILQ_INSERT_TAIL(&pending->held, held, link);
        publisher_reserve(scheduler->publisher, (int64_t)record->value.len);
        return;
    }
    if (pending->is_stream_cut && record->kind == RECORD_OUTPUT) {
        acknowledge_output(scheduler, pending, record->seq);
        buf_free(&record->value);
        return;
    }
    if (record->kind == RECORD_RESULT && (pending->is_stream_cut || pending->may_lack_chunks))
        mark_stream_truncated(&record->value);

    const struct envelope *envelope = &pending->envelope;
    if (!record->topic)
        record->topic =
            envelope->reply_to ? envelope->reply_to : pending->partition->route->results_topic;
    /* A job's records share a partition, and so their order, even if it has no session. */
    record->key = envelope->session ? envelope->session : envelope->id ? envelope->id : "";
    record->traceparent = envelope->traceparent;
    record->pending_id = pending->id;
    pending->is_publishing = true;
    publisher_send(scheduler->publisher, record);
}

void pending_answer(struct scheduler *scheduler, struct pending_record *pending,
                    struct bytes outcome, bool replayed)
{
    CRASH_POINT("heard");
    struct record record = {RECORD_RESULT};
    result_wrap(&record.value, "result", &pending->envelope, outcome, replayed);
    pending->answered = true;
    pending->outcome_size = replayed ? 0 : outcome.len;
    job_metrics_observe(scheduler->metrics, &scheduler->incidents, pending, outcome, replayed);
    publish(scheduler, pending, &record);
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
        AUTO_FREE char *reason = mem_printf("%s at offset %lld: %s", pending->partition->name,
                                            (long long)pending->offset, why->message);
        struct record letter = {RECORD_DEAD, scheduler->daemon.config->dead_topic, .reason = reason,
                                .value = pending->record};
        pending->record = (struct buf){0};
        publish(scheduler, pending, &letter); /* its first record, so `reason` is copied at once */
    } else if (why->code == ERROR_ID_CONFLICT) {
        /* Under its id, this would be taken for the result of the job that has the id. */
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
    /* A stream that starts late is otherwise one whose start another scheduler has published. */
    pending->may_lack_chunks |= seq > pending->next_seq && pending->has_lost_inbox;
    pending->next_seq = seq + 1;
    AUTO_FREE char *content = mem_printf("{\"seq\":%lld,%s", (long long)seq, chunk.data + 1);
    struct record record = {RECORD_OUTPUT, .seq = seq};
    result_wrap(&record.value, "output", &pending->envelope, bytes_of(content), false);
    publish(scheduler, pending, &record);
}

void pending_on_published(void *arg, const struct receipt *receipt)
{
    struct scheduler *scheduler = arg;
    struct pending_record *pending = pending_find(scheduler, receipt->pending_id);
    inbox_read(scheduler);
    if (!pending) /* its partition has gone to another scheduler */
        return;
    if (receipt->kind == RECORD_OUTPUT) {
        pending->is_stream_cut |= receipt->went_to_dead_topic;
        acknowledge_output(scheduler, pending, receipt->seq);
    }
    pending->is_publishing = false;
    while (!pending->is_publishing && !STAILQ_EMPTY(&pending->held)) {
        struct record record = take_held(scheduler, pending);
        publish(scheduler, pending, &record);
    }
    if (!pending->is_publishing && pending->answered) {
        CRASH_POINT("published");
        retention_add_delivered(scheduler, pending);
        pending_free(scheduler, pending);
        consumer_on_progress(scheduler->consumer);
    }
}
