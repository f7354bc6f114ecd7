/* Admits jobs to Redis. One batch is in flight at a time, so that a retry keeps their order.
 * Records that arrive meanwhile make up the next. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/digest.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "scheduler/internal.h"

#define BATCH_JOBS 128
#define BATCH_BYTES MIB
#define RETRY_MS 100
#define TRACEPARENT_MAX 256
#define MAX_UNADMITTED_JOBS 20000
#define MAX_UNADMITTED_BYTES (64 * MIB)

void admission_dequeue(struct scheduler *scheduler, struct pending_record *pending)
{
    if (pending->admission == ADMISSION_DONE)
        return;
    TAILQ_REMOVE(&scheduler->admission.queue, pending, link);
    scheduler->admission.count--;
    scheduler->admission.bytes -= pending->size;
    pending->admission = ADMISSION_DONE;
}

static void enqueue(struct scheduler *scheduler, struct pending_record *pending)
{
    pending->admission = ADMISSION_QUEUED;
    TAILQ_INSERT_TAIL(&scheduler->admission.queue, pending, link);
    scheduler->admission.count++;
    scheduler->admission.bytes += pending->size;
    if (!scheduler->admission.busy && !watch_is_set(scheduler->admission.timer))
        watch_soon(scheduler->admission.timer);
}

void admission_requeue_all(struct scheduler *scheduler)
{
    MAP_EACH (item, &scheduler->pending) {
        struct pending_record *pending = item.value;
        admission_dequeue(scheduler, pending);
        pending->stream = MAX(pending->stream, STREAM_INBOX_LOST);
        if (!pending->answered)
            enqueue(scheduler, pending);
    }
}

static void write_entry(const struct config *config, struct pending_record *pending,
                        const struct job *job, int64_t sent_ms)
{
    struct command *command = &pending->entry;
    const struct envelope *envelope = &pending->envelope;
    json_object *body = job->body;
    struct bytes text = body ? js_text(body) : bytes_of("");
    const char *profile = js_str(body, "profile");

    command_add_text(command, pending->key);
    command_add_text(command, pending->partition->name);
    command_add_int(command, pending->offset);
    if (envelope->id)
        command_addf(command, "%s:%s", envelope->tenant, envelope->id);
    else
        command_add_text(command, "");
    command_add_text(command, body ? digest_hex(digest_of(text).text) : "");
    command_add_text(command, pending->owner.keys[SHARE_SESSION]);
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
    struct pending_record *pending = TAILQ_FIRST(&scheduler->admission.queue);
    for (struct pending_record *next; pending && pending->admission == ADMISSION_SENT;
         pending = next) {
        next = TAILQ_NEXT(pending, link);
        pending->was_admitted |= admitted;
        if (admitted)
            admission_dequeue(scheduler, pending);
        else
            pending->admission = ADMISSION_QUEUED;
    }
    if (admitted)
        CRASH_POINT("admitted");
    scheduler->admission.busy = false;
    if (!admitted) /* Redis is full or recovering, or has lost this scheduler's lease */
        watch_after(scheduler->admission.timer, RETRY_MS);
    else if (scheduler->admission.count)
        watch_soon(scheduler->admission.timer);
    consumer_on_progress(scheduler->consumer);
}

/* Redis keeps the job until this offset is committed. A parked record may duplicate the job, so it
 * is kept until all parked records have been admitted. */
static int64_t hold_until(const struct pending_record *pending)
{
    const struct partition *partition = pending->partition;
    return map_count(&partition->parked) ? partition->offsets.next - 1 : pending->mark.offset;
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
    struct pending_record *pending = TAILQ_FIRST(&scheduler->admission.queue);
    for (int count = 0; pending && count < BATCH_JOBS && command.words.len < BATCH_BYTES; count++) {
        command_append(&command, &pending->entry);
        command_add_int(&command, pending->was_admitted);
        command_add_text(&command, pending->envelope.traceparent);
        command_add_int(&command, hold_until(pending));
        pending->admission = ADMISSION_SENT;
        pending = TAILQ_NEXT(pending, link);
    }
    scheduler->admission.busy = true;
    redis_send(scheduler->daemon.redis, &command, on_admitted, scheduler);
}

void admission_start(struct scheduler *scheduler)
{
    TAILQ_INIT(&scheduler->admission.queue);
    scheduler->admission.batch_number = scheduler->last_pending_id;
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
    ASSERT_ON_LOOP();
    const rd_kafka_message_t *message = incoming->message;
    struct pending_record *pending = pending_open(scheduler, incoming);
    if (!incoming->job.body) {
        pending->rejection = mem_alloc(sizeof *pending->rejection);
        *pending->rejection = incoming->rejection;
    }
    write_entry(scheduler->daemon.config, pending, &incoming->job,
                rd_kafka_message_timestamp(message, NULL));
    if (!pending->envelope.id && message->payload)
        buf_add(&pending->record, message->payload, message->len);
    AUTO_FREE char *trace = kafka_header(message, "traceparent");
    if (trace && strlen(trace) <= TRACEPARENT_MAX && utf8_valid(bytes_of(trace)))
        pending->envelope.traceparent = STEAL(trace);
    CRASH_POINT("read");
    enqueue(scheduler, pending);
}
