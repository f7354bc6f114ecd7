/* Admits jobs to Redis. One batch is in flight at a time, so that a retry keeps their order.
 * Records that arrive meanwhile make up the next. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "proto/job_types.h"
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

static void write_entry(struct pending_record *pending, const struct job *job, int64_t sent_ms)
{
    const struct envelope *envelope = &pending->envelope;
    struct job_spec spec;
    job_spec_read(&spec, job->body);
    const char *target = spec.type && spec.type->kind == JOB_cancel ? spec.as.cancel.target : NULL;
    pending->entry.job = envelope->id ? mem_printf("%s:%s", envelope->tenant, envelope->id) : NULL;
    pending->entry.target = target ? mem_printf("%s:%s", envelope->tenant, target) : NULL;
    pending->entry.profile = mem_strdup(spec.common.profile);
    pending->entry.op = mem_strdup(spec.type ? spec.type->op : NULL);
    pending->entry.class = job_class_name(spec.type ? spec.type->class : JOB_TASK);
    pending->entry.process = mem_strdup(spec.process);
    pending->entry.is_parallel = spec.is_parallel;
    pending->entry.must_exist = spec.common.must_exist && spec.common.session;
    pending->entry.force =
        spec.type && spec.type->kind == JOB_session_close && spec.as.session_close.force;
    pending->entry.sent_ms = sent_ms > 0 ? sent_ms : clock_wall_ms();
    pending->entry.expires_ms = job->expires_ms;
    pending->entry.retry = job_spec_is_repeatable(&spec);
    if (job->body) {
        struct bytes text = js_text(job->body);
        buf_add(&pending->entry.body, text.data, text.len);
        pending->entry.fingerprint = digest_of(text);
    }
}

static void on_admitted(void *arg, const struct admit_reply *reply)
{
    struct scheduler *scheduler = arg;
    if (reply->verdict == SCRIPT_ABANDONED)
        return;
    bool admitted = reply->verdict == SCRIPT_OK;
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

static struct admit_record record_of(const struct config *config,
                                     const struct pending_record *pending)
{
    return (struct admit_record){
        .ticket = pending->key,
        .partition = pending->partition->name,
        .offset = pending->offset,
        .hold_until = hold_until(pending),
        .sent_ms = pending->entry.sent_ms,
        .job = pending->entry.job,
        .fingerprint = pending->entry.body.len ? digest_hex(pending->entry.fingerprint.text) : NULL,
        .target = pending->entry.target,
        .was_admitted = pending->was_admitted,
        .session = pending->owner.keys[SHARE_SESSION],
        .type = pending->envelope.type,
        .body = buf_bytes(&pending->entry.body),
        .op = pending->entry.op,
        .class = pending->entry.class,
        .parallel = pending->entry.is_parallel,
        .process = pending->entry.process,
        .retry = pending->entry.retry,
        .must_exist = pending->entry.must_exist,
        .force = pending->entry.force,
        .profile = pending->entry.profile,
        .is_profile_configured = config_profile(config, pending->entry.profile),
        .expires_ms = pending->entry.expires_ms,
        .traceparent = pending->envelope.traceparent,
        .tenant_max_jobs = config_quota(config, pending->envelope.tenant).max_jobs,
    };
}

static void send_batch(void *arg)
{
    struct scheduler *scheduler = arg;
    const struct config *config = scheduler->daemon.config;
    if (scheduler->admission.busy || !scheduler->admission.count)
        return;
    struct admit_record records[BATCH_JOBS];
    struct admit_args args = {.batch = ++scheduler->admission.batch_number,
                              .session_max_jobs = config->session_max_jobs,
                              .session_max_bytes = config->session_max_bytes,
                              .dropped_ticket = scheduler->dropped_pending_id,
                              .records.items = records};
    struct pending_record *pending = TAILQ_FIRST(&scheduler->admission.queue);
    for (size_t bytes = 0; pending && args.records.count < BATCH_JOBS && bytes < BATCH_BYTES;) {
        records[args.records.count++] = record_of(config, pending);
        bytes += pending->entry.body.len;
        pending->admission = ADMISSION_SENT;
        pending = TAILQ_NEXT(pending, link);
    }
    scheduler->admission.busy = true;
    script_send(scheduler->daemon.redis, script_admit(&args, on_admitted, scheduler));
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
    write_entry(pending, &incoming->job, rd_kafka_message_timestamp(message, NULL));
    if (!pending->envelope.id && message->payload)
        buf_add(&pending->record, message->payload, message->len);
    AUTO_FREE char *trace = kafka_header(message, "traceparent");
    if (trace && strlen(trace) <= TRACEPARENT_MAX && utf8_valid(bytes_of(trace)))
        pending->envelope.traceparent = STEAL(trace);
    CRASH_POINT("read");
    enqueue(scheduler, pending);
}
