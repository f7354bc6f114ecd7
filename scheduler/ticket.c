#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "proto/fault.h"
#include "proto/result.h"
#include "proto/text.h"
#include "scheduler/tally.h"

#define TICKET_OVERHEAD 512

struct ticket *ticket_open(struct scheduler *scheduler, struct partition *partition,
                           const rd_kafka_message_t *message)
{
    struct ticket *ticket = mem_alloc(sizeof *ticket);
    ticket->number = ++scheduler->ticket_count;
    snprintf(ticket->key, sizeof ticket->key, "%lld", (long long)ticket->number);
    ticket->partition = partition;
    ticket->read_us = clock_us();
    ticket->size = message->len + TICKET_OVERHEAD;
    offsets_open(&partition->offsets, &ticket->mark, message->offset);
    map_put(&scheduler->tickets, ticket->key, ticket);
    scheduler->ticket_bytes += ticket->size;
    return ticket;
}

struct ticket *ticket_find(struct scheduler *scheduler, int64_t number)
{
    char key[24];
    snprintf(key, sizeof key, "%lld", (long long)number);
    return map_get(&scheduler->tickets, key);
}

void ticket_free(struct scheduler *scheduler, struct ticket *ticket)
{
    admission_forget(scheduler, ticket);
    offsets_close(&ticket->partition->offsets, &ticket->mark);
    map_remove(&scheduler->tickets, ticket->key);
    scheduler->ticket_bytes -= ticket->size;
    envelope_free(&ticket->envelope);
    buf_free(&ticket->entry.words);
    buf_free(&ticket->record);
    free(ticket->rejection);
    free(ticket);
}

static void publish(struct scheduler *scheduler, struct ticket *ticket, struct record *record)
{
    const struct envelope *envelope = &ticket->envelope;
    if (!record->topic)
        record->topic =
            envelope->reply_to ? envelope->reply_to : ticket->partition->route->results_topic;
    /* A job's records share a partition, and so their order, even if it has no session. */
    record->key = envelope->session ? envelope->session : envelope->id ? envelope->id : "";
    record->traceparent = envelope->traceparent;
    record->ticket = ticket->number;
    ticket->unacknowledged++;
    publisher_send(scheduler->publisher, record);
}

void ticket_answer(struct scheduler *scheduler, struct ticket *ticket, struct bytes outcome,
                   bool replayed)
{
    CRASH_POINT("heard");
    struct record record = {RECORD_RESULT};
    result_wrap(&record.value, "result", &ticket->envelope, outcome, replayed);
    ticket->answered = true;
    tally_answer(scheduler->tally, ticket, outcome, replayed);
    publish(scheduler, ticket, &record);
}

static json_object *source_of(const struct ticket *ticket)
{
    json_object *source = json_object_new_object();
    js_set_str(source, "topic", ticket->partition->topic);
    js_set_int(source, "partition", ticket->partition->number);
    js_set_int(source, "offset", ticket->mark.offset);
    return source;
}

void ticket_reject(struct scheduler *scheduler, struct ticket *ticket, const struct error *why)
{
    struct envelope *envelope = &ticket->envelope;
    AUTO_JS json_object *outcome = json_object_new_object();
    outcome_set_error(outcome, envelope->type, why);

    if (!envelope->id) {
        AUTO_FREE char *reason = mem_printf("%s at offset %lld: %s", ticket->partition->name,
                                            (long long)ticket->mark.offset, why->message);
        struct record letter = {RECORD_DEAD, scheduler->daemon.config->dead_topic, .reason = reason,
                                .value = ticket->record};
        ticket->record = (struct buf){0};
        publish(scheduler, ticket, &letter);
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
    ticket->next_seq = seq + 1;
    AUTO_FREE char *content = mem_printf("{\"seq\":%lld,%s", (long long)seq, chunk.data + 1);
    struct record record = {RECORD_OUTPUT, .seq = seq};
    result_wrap(&record.value, "output", &ticket->envelope, bytes_of(content), false);
    publish(scheduler, ticket, &record);
}

void ticket_on_published(void *arg, enum record_kind kind, int64_t number, int64_t seq)
{
    struct scheduler *scheduler = arg;
    struct ticket *ticket = ticket_find(scheduler, number);
    inbox_read(scheduler);
    if (!ticket) /* its partition has gone to another scheduler */
        return;
    if (kind == RECORD_OUTPUT) {
        struct command command = redis_script(scheduler->daemon.redis, SCRIPT_OUTPUT_ACK);
        command_addf(&command, "%s:%s", ticket->envelope.tenant, ticket->envelope.id);
        command_add_int(&command, seq);
        redis_send(scheduler->daemon.redis, &command, NULL, NULL);
    }
    if (--ticket->unacknowledged == 0 && ticket->answered) {
        CRASH_POINT("published");
        ticket_free(scheduler, ticket);
        consumer_on_progress(scheduler->consumer);
    }
}
