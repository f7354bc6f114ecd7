#include "scheduler/truncation.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "scheduler/parking.h"

#define LOOKUP_TIMEOUT_MS 2000

/* Deleting a topic stops fetches for at least fetch.error.backoff.ms, so this must be shorter. */
#define MIN_IDLE_MS 50

/* A partition that is read before its check may run jobs out of order. But one partition without a
 * leader fails the lookup for all, so they wait no longer than this. */
#define MAX_CHECK_MS 30000

/* A broker cannot lose records and come back in less time than this. */
#define MIN_OUTAGE_MS 2500

/* A new record's timestamp may be this much older than one that was read before the loss. */
#define CLOCK_SKEW_MS 10000

/* One partition's part in a lookup. */
struct query {
    enum partition_state state;
    struct log_position position;
    int64_t idle_ms;
    bool is_deferred;
};

struct truncation {
    struct scheduler *scheduler;
    bool is_off;
    struct watch *timer;
    struct partition *deferred; /* whose next record waits in the consumer for a lookup */

    struct { /* a pool thread's while `queries` is set */
        struct query *queries;
        partition_list *ends;
        partition_list *newer; /* the first offsets with a timestamp after position.newest_ms */
        bool needs_ends;
        int64_t assignment;
        int64_t began_ms;
        bool failed;
    } lookup;
};

static struct log_position position_of(const struct partition *partition)
{
    return (struct log_position){partition->offsets.next, partition->newest_ms, partition->read_ms};
}

/* Of several positions that wait for a check, the one before the longest silence is kept. */
static void request_check(struct partition *partition, struct log_position position,
                          int64_t idle_ms)
{
    if (position.offset <= 0 || idle_ms <= partition->truncation.idle_ms)
        return;
    partition->truncation.unchecked = position;
    partition->truncation.idle_ms = idle_ms;
}

/* Records after the returned time are admitted again. That is safe for those that Redis still
 * remembers, so the allowance for skew reaches no further back. */
static int64_t answered_until_ms(const struct config *config, struct log_position position)
{
    int64_t newest_ms = MIN(position.newest_ms, position.read_ms);
    int64_t remembered_ms = clock_wall_ms() - config->remember_sec * 1000 / 2;
    return MAX(0, MIN(newest_ms, MAX(newest_ms - CLOCK_SKEW_MS, remembered_ms)));
}

static void begin_recovery(struct truncation *self, struct partition *partition,
                           struct log_position position)
{
    partition->state = PARTITION_TRUNCATED;
    partition->truncation.answered = (struct log_position){
        .offset = MIN(position.offset, offsets_prefix(&partition->offsets)),
        .newest_ms = answered_until_ms(self->scheduler->daemon.config, position),
    };
    parking_drop(self->scheduler->parking, partition);
    consumer_reassign(self->scheduler->consumer);
    watch_soon(self->timer);
}

/* Unfinished jobs are still answered, although their records may be gone. */
static void end_recovery(struct truncation *self, struct partition *partition, int64_t end,
                         int64_t newer)
{
    int64_t resume = MIN(partition->truncation.answered.offset, newer >= 0 ? newer : end);
    AUTO_FREE char *message = mem_printf(
        "Kafka has lost records of %s, or the topic was recreated: it had been read up to offset "
        "%lld, and reading resumes at %lld. Lost jobs may get no result",
        partition->name, (long long)partition->offsets.next, (long long)resume);
    log_error("JOBS WERE LOST: %s", message);
    incidents_add(&self->scheduler->incidents, INCIDENT_JOBS_LOST, "%s.", message);

    offsets_rewind(&partition->offsets, resume);
    partition->fetch_offset = resume;
    partition->end = end;
    partition->must_commit = true;
    partition->truncation.idle_ms = 0;
    partition->truncation.suspected = (struct log_position){0};
    partition->truncation.suspected_record = -1;
    partition->state = PARTITION_READING;
    retention_rewind(self->scheduler, partition);
    consumer_reassign(self->scheduler->consumer);
}

/* The newer record may be one that consumers never see: a transaction's marker, or an aborted one.
 * So it is fetched again, and truncation_accept decides. */
static void suspect(struct truncation *self, struct partition *partition,
                    struct log_position position, int64_t newer)
{
    if (newer == partition->truncation.suspected_record)
        return;
    partition->truncation.suspected = position;
    partition->truncation.suspected_record = newer;
    partition->fetch_offset = MIN(partition->fetch_offset, newer);
    consumer_reassign(self->scheduler->consumer);
}

/* False if the lookup failed for this partition. */
static bool apply_result(struct truncation *self, struct partition *partition, int index)
{
    const struct query *query = &self->lookup.queries[index];
    const rd_kafka_topic_partition_t *end = &self->lookup.ends->elems[index];
    const rd_kafka_topic_partition_t *newer = &self->lookup.newer->elems[index];
    bool failed = self->lookup.failed || end->err || newer->err || end->offset < 0;
    if (partition->state == PARTITION_CHECKING &&
        (!failed || clock_ms() >= partition->truncation.check_deadline_ms)) {
        partition->state = PARTITION_READING;
        partition->truncation.missed_deadline = failed;
        consumer_reassign(self->scheduler->consumer);
    }
    if (!failed) {
        partition->truncation.checked_ms = self->lookup.began_ms;
        partition->truncation.missed_deadline = false;
    }
    if (failed) {
        if (partition->state == PARTITION_READING || partition->state == PARTITION_CHECKING)
            request_check(partition, query->position, query->idle_ms);
    } else if (partition->state == PARTITION_TRUNCATED) {
        if (query->state == PARTITION_TRUNCATED)
            end_recovery(self, partition, end->offset, newer->offset);
    } else if (end->offset < query->position.offset) {
        begin_recovery(self, partition, query->position);
    } else if (newer->offset >= 0 && newer->offset < query->position.offset) {
        suspect(self, partition, query->position, newer->offset);
    }
    return !failed;
}

/* After a failed lookup, only this partition stays paused, and the consumer polls the others. */
static void end_deferral(struct truncation *self, bool is_checked)
{
    struct partition *partition = STEAL(self->deferred);
    if (!is_checked && partition->state == PARTITION_READING) {
        truncation_start(self, partition);
        consumer_reassign(self->scheduler->consumer);
    }
    consumer_resume(self->scheduler->consumer);
}

static void free_lookup(struct truncation *self)
{
    free(STEAL(self->lookup.queries));
    kafka_partitions_cleanup(&self->lookup.ends);
    kafka_partitions_cleanup(&self->lookup.newer);
}

/* The ends come first, so that a record that arrives in between is not skipped. */
static void look_up(void *arg)
{
    struct truncation *self = arg;
    rd_kafka_t *kafka = self->scheduler->admin;
    self->lookup.failed =
        (self->lookup.needs_ends &&
         rd_kafka_offsets_for_times(kafka, self->lookup.ends, LOOKUP_TIMEOUT_MS)) ||
        rd_kafka_offsets_for_times(kafka, self->lookup.newer, LOOKUP_TIMEOUT_MS);
}

static void on_looked_up(void *arg)
{
    struct truncation *self = arg;
    bool is_current = self->lookup.assignment == self->scheduler->assignment;
    for (int i = 0; is_current && i < self->lookup.ends->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &self->lookup.ends->elems[i];
        bool is_checked =
            apply_result(self, partition_find(self->scheduler, entry->topic, entry->partition), i);
        if (self->lookup.queries[i].is_deferred)
            end_deferral(self, is_checked);
    }
    int64_t pause_ms = self->lookup.failed && is_current ? LOOKUP_TIMEOUT_MS / 4 : MIN_IDLE_MS;
    watch_after(self->timer, self->deferred ? 0 : pause_ms);
    free_lookup(self);
}

static bool awaits_lookup(const struct partition *partition)
{
    return partition->state == PARTITION_CHECKING || partition->state == PARTITION_TRUNCATED;
}

static bool any_awaits_lookup(const struct map *partitions)
{
    MAP_EACH (item, partitions)
        if (awaits_lookup(item.value))
            return true;
    return false;
}

/* Partitions that wait are looked up without the others, one of which might have no leader. */
static void start_lookup(void *arg)
{
    struct truncation *self = arg;
    if (self->lookup.queries)
        return;
    const struct map *partitions = &self->scheduler->partitions;
    self->lookup.queries = mem_alloc((map_count(partitions) + 1) * sizeof(struct query));
    self->lookup.ends = rd_kafka_topic_partition_list_new(0);
    self->lookup.newer = rd_kafka_topic_partition_list_new(0);
    self->lookup.assignment = self->scheduler->assignment;
    self->lookup.began_ms = clock_ms();
    /* A deferred record shows that the log is long enough, so its end is not looked up. */
    self->lookup.needs_ends = !self->deferred || self->deferred->state != PARTITION_READING;
    bool is_urgent = any_awaits_lookup(partitions);
    MAP_EACH (item, partitions) {
        struct partition *partition = item.value;
        bool is_truncated = partition->state == PARTITION_TRUNCATED;
        bool is_due = is_urgent ? awaits_lookup(partition) : partition->truncation.idle_ms > 0;
        if (self->deferred ? partition != self->deferred : !is_due)
            continue;
        struct query query = {
            .state = partition->state,
            .position =
                is_truncated ? partition->truncation.answered : partition->truncation.unchecked,
            .idle_ms = partition->truncation.idle_ms,
            .is_deferred = partition == self->deferred,
        };
        partition->truncation.idle_ms = 0;
        self->lookup.queries[self->lookup.ends->cnt] = query;
        rd_kafka_topic_partition_list_add(self->lookup.ends, partition->topic, partition->number)
            ->offset = self->lookup.needs_ends ? RD_KAFKA_OFFSET_END : partition->offsets.next;
        rd_kafka_topic_partition_list_add(self->lookup.newer, partition->topic, partition->number)
            ->offset = query.position.newest_ms + 1;
    }
    if (self->lookup.ends->cnt)
        pool_run(self->scheduler->daemon.pool, look_up, on_looked_up, self);
    else
        free_lookup(self);
}

static void wake(struct truncation *self)
{
    if (!watch_is_set(self->timer))
        watch_soon(self->timer);
}

void truncation_start(struct truncation *truncation, struct partition *partition)
{
    if (truncation->is_off || partition->offsets.next <= 0) {
        partition->state = PARTITION_READING;
        consumer_reassign(truncation->scheduler->consumer);
        return;
    }
    partition->state = PARTITION_CHECKING;
    partition->truncation.check_deadline_ms = clock_ms() + MAX_CHECK_MS;
    request_check(partition, position_of(partition), INT64_MAX);
    watch_soon(truncation->timer);
}

void truncation_check_all(struct truncation *truncation)
{
    if (truncation->is_off)
        return;
    MAP_EACH (item, &truncation->scheduler->partitions) {
        struct partition *partition = item.value;
        if (partition->state == PARTITION_READING)
            request_check(partition, position_of(partition), 1);
    }
    wake(truncation);
}

static bool contradicts(struct log_position position, int64_t offset, int64_t sent_ms)
{
    return offset < position.offset && sent_ms > position.newest_ms;
}

static bool follows_outage(const struct partition *partition)
{
    return clock_wall_ms() - partition->read_ms >= MIN_OUTAGE_MS &&
           clock_ms() - partition->truncation.checked_ms >= MIN_OUTAGE_MS;
}

/* Marks every partition of a topic that has had no record for MIN_IDLE_MS. The topic may have
 * been recreated, which can take less than MIN_OUTAGE_MS. */
static void mark_if_topic_idle(const struct map *partitions, const struct partition *partition)
{
    int64_t since_ms = clock_wall_ms() - MIN_IDLE_MS;
    if (partition->read_ms > since_ms)
        return;
    MAP_EACH (item, partitions) {
        const struct partition *other = item.value;
        if (other->read_ms > since_ms && text_equal(other->topic, partition->topic))
            return;
    }
    MAP_EACH (item, partitions) {
        struct partition *other = item.value;
        other->truncation.topic_was_idle |= text_equal(other->topic, partition->topic);
    }
}

bool truncation_defer(struct truncation *truncation, struct partition *partition, int64_t offset)
{
    if (truncation->is_off || offset < partition->offsets.next)
        return false;
    mark_if_topic_idle(&truncation->scheduler->partitions, partition);
    if (partition->offsets.next <= 0 || partition->truncation.missed_deadline ||
        !(partition->truncation.topic_was_idle || follows_outage(partition)))
        return false;
    truncation->deferred = partition;
    request_check(partition, position_of(partition), INT64_MAX);
    watch_soon(truncation->timer);
    return true;
}

bool truncation_accept(struct truncation *truncation, struct partition *partition,
                       const rd_kafka_message_t *message)
{
    if (partition->state != PARTITION_READING)
        return false;
    int64_t sent_ms = rd_kafka_message_timestamp(message, NULL);
    struct log_position position = position_of(partition);
    partition->fetch_offset = message->offset + 1;
    if (message->offset < position.offset) {
        if (contradicts(partition->truncation.suspected, message->offset, sent_ms))
            position = partition->truncation.suspected;
        if (contradicts(position, message->offset, sent_ms) && !truncation->is_off)
            begin_recovery(truncation, partition, position);
        return false;
    }

    partition->truncation.missed_deadline = false;
    partition->truncation.topic_was_idle = false;

    int64_t now_ms = clock_wall_ms();
    if (now_ms - position.read_ms >= MIN_IDLE_MS && !truncation->is_off &&
        clock_ms() - partition->truncation.checked_ms >= MIN_IDLE_MS) {
        request_check(partition, position, now_ms - position.read_ms);
        wake(truncation);
    }
    partition->offsets.next = message->offset + 1;
    partition->newest_ms = MAX(partition->newest_ms, sent_ms);
    partition->read_ms = now_ms;
    const struct log_position *answered = &partition->truncation.answered;
    return message->offset >= answered->offset || sent_ms > answered->newest_ms;
}

struct truncation *truncation_new(struct scheduler *scheduler, bool builtin)
{
    struct truncation *self = mem_alloc(sizeof *self);
    self->scheduler = scheduler;
    /* The broker of `boxfleet dev` cannot look up timestamps, and never outlives its scheduler. */
    self->is_off = builtin;
    self->timer = watch_timer(scheduler->daemon.loop, start_lookup, self);
    return self;
}

void truncation_free(struct truncation *truncation)
{
    if (!truncation)
        return;
    free_lookup(truncation);
    watch_free(truncation->timer);
    free(truncation);
}
