#include <stdio.h>
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "proto/result.h"
#include "scheduler/tally.h"

#define TICKET_OVERHEAD 512

struct held_record {
    STAILQ_ENTRY(held_record) link;
    struct record record;
};

struct ticket *ticket_open(struct scheduler *scheduler, struct incoming *incoming)
{
    struct ticket *ticket = mem_alloc(sizeof *ticket);
    ticket->number = ++scheduler->ticket_count;
    snprintf(ticket->key, sizeof ticket->key, "%lld", (long long)ticket->number);
    ticket->partition = incoming->partition;
    ticket->offset = incoming->message->offset;
    ticket->read_us = clock_us();
    ticket->size = incoming->message->len + TICKET_OVERHEAD;
    ticket->envelope = incoming->job.envelope;
    ticket->owner = incoming->owner;
    incoming->job.envelope = (struct envelope){0};
    incoming->owner = (struct owner){0};
    STAILQ_INIT(&ticket->held);
    offsets_open(&ticket->partition->offsets, &ticket->mark, ticket->offset);
    map_put(&scheduler->tickets, ticket->key, ticket);
    budget_add(&scheduler->budget, &ticket->owner, ticket->size);
    return ticket;
}

struct ticket *ticket_find(struct scheduler *scheduler, int64_t number)
{
    char key[24];
    snprintf(key, sizeof key, "%lld", (long long)number);
    return map_get(&scheduler->tickets, key);
}

static struct record take_held(struct scheduler *scheduler, struct ticket *ticket)
{
    AUTO_FREE struct held_record *held = STAILQ_FIRST(&ticket->held);
    STAILQ_REMOVE_HEAD(&ticket->held, link);
    publisher_reserve(scheduler->publisher, -(int64_t)held->record.value.len);
    return held->record;
}

void ticket_free(struct scheduler *scheduler, struct ticket *ticket)
{
    while (!STAILQ_EMPTY(&ticket->held)) {
        struct record record = take_held(scheduler, ticket);
        buf_free(&record.value);
    }
    admission_forget(scheduler, ticket);
    offsets_close(&ticket->partition->offsets, &ticket->mark);
    map_remove(&scheduler->tickets, ticket->key);
    budget_remove(&scheduler->budget, &ticket->owner, ticket->size);
    owner_free(&ticket->owner);
    envelope_free(&ticket->envelope);
    buf_free(&ticket->entry.words);
    buf_free(&ticket->record);
    free(ticket->rejection);
    free(ticket);
}

static void acknowledge_output(struct scheduler *scheduler, const struct ticket *ticket,
                               int64_t seq)
{
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_OUTPUT_ACK);
    command_addf(&command, "%s:%s", ticket->envelope.tenant, ticket->envelope.id);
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
static void publish(struct scheduler *scheduler, struct ticket *ticket, struct record *record)
{
    if (ticket->is_publishing) {
        struct held_record *held = mem_alloc(sizeof *held);
        held->record = *record;
        STAILQ_INSERT_TAIL(&ticket->held, held, link);
        publisher_reserve(scheduler->publisher, (int64_t)record->value.len);
        return;
    }
    if (ticket->is_stream_cut && record->kind == RECORD_OUTPUT) {
        acknowledge_output(scheduler, ticket, record->seq);
        buf_free(&record->value);
        return;
    }
    if (record->kind == RECORD_RESULT && (ticket->is_stream_cut || ticket->may_lack_chunks))
        mark_stream_truncated(&record->value);

    const struct envelope *envelope = &ticket->envelope;
    if (!record->topic)
        record->topic =
            envelope->reply_to ? envelope->reply_to : ticket->partition->route->results_topic;
    /* A job's records share a partition, and so their order, even if it has no session. */
    record->key = envelope->session ? envelope->session : envelope->id ? envelope->id : "";
    record->traceparent = envelope->traceparent;
    record->ticket = ticket->number;
    ticket->is_publishing = true;
    publisher_send(scheduler->publisher, record);
}

void ticket_answer(struct scheduler *scheduler, struct ticket *ticket, struct bytes outcome,
                   bool replayed)
{
    CRASH_POINT("heard");
    struct record record = {RECORD_RESULT};
    result_wrap(&record.value, "result", &ticket->envelope, outcome, replayed);
    ticket->answered = true;
    ticket->outcome_size = replayed ? 0 : outcome.len;
    tally_answer(scheduler->tally, &scheduler->incidents, ticket, outcome, replayed);
    publish(scheduler, ticket, &record);
}

static json_object *source_of(const struct ticket *ticket)
{
    json_object *source = json_object_new_object();
    js_set_str(source, "topic", ticket->partition->topic);
    js_set_int(source, "partition", ticket->partition->number);
    js_set_int(source, "offset", ticket->offset);
    return source;
}

void ticket_reject(struct scheduler *scheduler, struct ticket *ticket, const struct error *why)
{
    struct envelope *envelope = &ticket->envelope;
    AUTO_JS json_object *outcome = json_object_new_object();
    outcome_set_error(outcome, envelope->type, why);

    if (!envelope->id) {
        AUTO_FREE char *reason = mem_printf("%s at offset %lld: %s", ticket->partition->name,
                                            (long long)ticket->offset, why->message);
        struct record letter = {RECORD_DEAD, scheduler->daemon.config->dead_topic, .reason = reason,
                                .value = ticket->record};
        ticket->record = (struct buf){0};
        publish(scheduler, ticket, &letter); /* its first record, so `reason` is copied at once */
    } else if (why->code == ERROR_ID_CONFLICT) {
        /* Under its id, this would be taken for the result of the job that has the id. */
        js_set_str(outcome, "conflicting_id", envelope->id);
        mem_set(&envelope->id, NULL);
    }
    if (!envelope->id)
        js_set(outcome, "source", source_of(ticket));
    ticket_answer(scheduler, ticket, js_text(outcome), false);
}

void ticket_output(struct scheduler *scheduler, struct ticket *ticket, struct bytes chunk,
                   int64_t seq)
{
    if (seq < ticket->next_seq || chunk.len < 2)
        return;
    /* A stream that starts late is otherwise one whose start another scheduler has published. */
    ticket->may_lack_chunks |= seq > ticket->next_seq && ticket->has_lost_inbox;
    ticket->next_seq = seq + 1;
    AUTO_FREE char *content = mem_printf("{\"seq\":%lld,%s", (long long)seq, chunk.data + 1);
    struct record record = {RECORD_OUTPUT, .seq = seq};
    result_wrap(&record.value, "output", &ticket->envelope, bytes_of(content), false);
    publish(scheduler, ticket, &record);
}

void ticket_on_published(void *arg, const struct receipt *receipt)
{
    struct scheduler *scheduler = arg;
    struct ticket *ticket = ticket_find(scheduler, receipt->ticket);
    inbox_read(scheduler);
    if (!ticket) /* its partition has gone to another scheduler */
        return;
    if (receipt->kind == RECORD_OUTPUT) {
        ticket->is_stream_cut |= receipt->went_to_dead_topic;
        acknowledge_output(scheduler, ticket, receipt->seq);
    }
    ticket->is_publishing = false;
    while (!ticket->is_publishing && !STAILQ_EMPTY(&ticket->held)) {
        struct record record = take_held(scheduler, ticket);
        publish(scheduler, ticket, &record);
    }
    if (!ticket->is_publishing && ticket->answered) {
        CRASH_POINT("published");
        release_note_delivered(scheduler, ticket);
        ticket_free(scheduler, ticket);
        consumer_on_progress(scheduler->consumer);
    }
}
