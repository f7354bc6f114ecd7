/* One batch is in Redis at a time, so that jobs keep their order even if a batch must be repeated.
 * Records that arrive meanwhile make up the next. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/digest.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "scheduler/state.h"

#define BATCH_JOBS 128
#define BATCH_BYTES MIB
#define RETRY_MS 100
#define TRACEPARENT_MAX 256
#define MAX_UNADMITTED_JOBS 20000
#define MAX_UNADMITTED_BYTES (64 * MIB)

void admission_forget(struct scheduler *scheduler, struct ticket *ticket)
{
    if (ticket->admission == TICKET_ADMITTED)
        return;
    TAILQ_REMOVE(&scheduler->admission.queue, ticket, link);
    scheduler->admission.count--;
    scheduler->admission.bytes -= ticket->size;
    ticket->admission = TICKET_ADMITTED;
}

static void enqueue(struct scheduler *scheduler, struct ticket *ticket)
{
    ticket->admission = TICKET_QUEUED;
    TAILQ_INSERT_TAIL(&scheduler->admission.queue, ticket, link);
    scheduler->admission.count++;
    scheduler->admission.bytes += ticket->size;
    if (!scheduler->admission.busy && !watch_is_set(scheduler->admission.timer))
        watch_soon(scheduler->admission.timer);
}

void admission_repeat(struct scheduler *scheduler)
{
    MAP_EACH (item, &scheduler->tickets) {
        struct ticket *ticket = item.value;
        admission_forget(scheduler, ticket);
        ticket->has_lost_inbox = true;
        if (!ticket->answered)
            enqueue(scheduler, ticket);
    }
}

static void write_entry(const struct config *config, struct ticket *ticket, const struct job *job,
                        int64_t sent_ms)
{
    struct command *command = &ticket->entry;
    const struct envelope *envelope = &ticket->envelope;
    json_object *body = job->body;
    struct bytes text = body ? js_text(body) : bytes_of("");
    const char *profile = js_str(body, "profile");

    command_add_text(command, ticket->key);
    command_add_text(command, ticket->partition->name);
    command_add_int(command, ticket->offset);
    if (envelope->id)
        command_addf(command, "%s:%s", envelope->tenant, envelope->id);
    else
        command_add_text(command, "");
    command_add_text(command, body ? digest_hex(digest_of(text).text) : "");
    command_add_text(command, ticket->owner.keys[SHARE_SESSION]);
    command_add_text(command, envelope->type);
    command_add_text(command, profile);
    command_add_int(command, config_profile(config, profile) != NULL);
    command_add_int(command, job->expires_ms);
    command_add_int(command, job_is_repeatable(body));
    if (js_str(body, "target"))
        command_addf(command, "%s:%s", envelope->tenant, js_str(body, "target"));
    else
        command_add_text(command, "");
    command_add(command, text);
    command_add_text(command, js_str(body, "op"));
    command_add_int(command, sent_ms > 0 ? sent_ms : clock_wall_ms());
    command_add_int(command, config_quota(config, envelope->tenant).max_jobs);
}

static void on_admitted(void *arg, const redisReply *reply)
{
    struct scheduler *scheduler = arg;
    if (!reply)
        return;
    bool admitted = !reply_failed(reply) && reply_int(reply) == 1;
    struct ticket *ticket = TAILQ_FIRST(&scheduler->admission.queue);
    for (struct ticket *next; ticket && ticket->admission == TICKET_SENT; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        ticket->was_admitted |= admitted;
        if (admitted)
            admission_forget(scheduler, ticket);
        else
            ticket->admission = TICKET_QUEUED;
    }
    if (admitted)
        CRASH_POINT("admitted");
    scheduler->admission.busy = false;
    if (!admitted) /* Redis is full or recovering, or has lost this scheduler's record */
        watch_after(scheduler->admission.timer, RETRY_MS);
    else if (scheduler->admission.count)
        watch_soon(scheduler->admission.timer);
    consumer_on_progress(scheduler->consumer);
}

/* Redis keeps the job until this offset is committed. A parked record may repeat the job, so it is
 * kept until all of those have been admitted. */
static int64_t hold_until(const struct ticket *ticket)
{
    const struct partition *partition = ticket->partition;
    return map_count(&partition->parked) ? partition->offsets.next - 1 : ticket->mark.offset;
}

static void send_batch(void *arg)
{
    struct scheduler *scheduler = arg;
    const struct config *config = scheduler->daemon.config;
    if (scheduler->admission.busy || !scheduler->admission.count)
        return;
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_ADMIT);
    command_add_int(&command, config->session_max_jobs);
    command_add_int(&command, config->session_max_bytes);
    command_add_int(&command, ++scheduler->admission.batch_number);
    struct ticket *ticket = TAILQ_FIRST(&scheduler->admission.queue);
    for (int count = 0; ticket && count < BATCH_JOBS && command.words.len < BATCH_BYTES; count++) {
        command_append(&command, &ticket->entry);
        command_add_int(&command, ticket->was_admitted);
        command_add_text(&command, ticket->envelope.traceparent);
        command_add_int(&command, hold_until(ticket));
        ticket->admission = TICKET_SENT;
        ticket = TAILQ_NEXT(ticket, link);
    }
    scheduler->admission.busy = true;
    redis_send(scheduler->daemon.redis, &command, on_admitted, scheduler);
}

void admission_start(struct scheduler *scheduler)
{
    TAILQ_INIT(&scheduler->admission.queue);
    scheduler->admission.batch_number = scheduler->ticket_count;
    scheduler->admission.timer = watch_timer(scheduler->daemon.loop, send_batch, scheduler);
}

double admission_load(const struct scheduler *scheduler)
{
    return MAX(budget_used(&scheduler->budget),
               MAX((double)scheduler->admission.count / MAX_UNADMITTED_JOBS,
                   (double)scheduler->admission.bytes / MAX_UNADMITTED_BYTES));
}

void admission_add(struct scheduler *scheduler, struct incoming *incoming)
{
    const rd_kafka_message_t *message = incoming->message;
    struct ticket *ticket = ticket_open(scheduler, incoming);
    if (!incoming->job.body) {
        ticket->rejection = mem_alloc(sizeof *ticket->rejection);
        *ticket->rejection = incoming->rejection;
    }
    write_entry(scheduler->daemon.config, ticket, &incoming->job,
                rd_kafka_message_timestamp(message, NULL));
    if (!ticket->envelope.id && message->payload)
        buf_add(&ticket->record, message->payload, message->len);
    AUTO_FREE char *trace = kafka_header(message, "traceparent");
    if (trace && strlen(trace) <= TRACEPARENT_MAX && utf8_valid(bytes_of(trace)))
        ticket->envelope.traceparent = STEAL(trace);
    CRASH_POINT("read");
    enqueue(scheduler, ticket);
}
