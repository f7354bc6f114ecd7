#include "scheduler/log_check.h"

#include "lib/util/clock.h"

#define LOOKUP_TIMEOUT_MS 2000

/* A partition that is read before its check may run jobs out of order. But one partition without a
 * leader fails the lookup for all, so they wait no longer than this. */
#define MAX_CHECK_MS 30000

/* A leader that has hung, and has been replaced, answers from its old log for a moment. */
#define MIN_SHORT_LOG_MS 3000

/* One partition's part in a lookup. */
struct query {
    enum partition_state state;
    struct log_position position;
    int64_t idle_ms;
    bool is_deferred;
};

struct log_check {
    struct scheduler *scheduler;
    struct watch *timer;
    struct partition *deferred; /* whose next record waits in the consumer for a lookup */

    struct { /* owned by a pool thread while `queries` is set */
        struct query *queries;
        partition_list *ends;
        partition_list *newer; /* the first offsets with a timestamp after position.newest_ms */
        bool needs_ends;
        int64_t assignment;
        int64_t began_ms;
        bool failed;
    } lookup;
};

/* Of several positions that wait for a check, the one before the longest idle time is kept. */
void log_check_request(struct partition *partition, struct log_position position, int64_t idle_ms)
{
    if (position.offset <= 0 || idle_ms <= partition->truncation.idle_ms)
        return;
    partition->truncation.unchecked = position;
    partition->truncation.idle_ms = idle_ms;
}

void log_check_start(struct log_check *self, struct partition *partition)
{
    if (!self->scheduler->checks_truncation || partition->offsets.next <= 0) {
        partition_move(self->scheduler, partition, PARTITION_READING);
        return;
    }
    partition_move(self->scheduler, partition, PARTITION_CHECKING);
    partition->truncation.check_deadline_ms = clock_ms() + MAX_CHECK_MS;
    log_check_request(partition, partition_position(partition), INT64_MAX);
    watch_soon(self->timer);
}

void log_check_all(struct log_check *self)
{
    if (!self->scheduler->checks_truncation)
        return;
    MAP_EACH (item, &self->scheduler->partitions) {
        struct partition *partition = item.value;
        if (partition->state == PARTITION_READING)
            log_check_request(partition, partition_position(partition), 1);
    }
    log_check_wake(self);
}

/* The newer record may be one that consumers never see: a transaction's marker, or an aborted one.
 * So it is fetched again, and truncation_accept decides. */
static void refetch_suspect(struct log_check *self, struct partition *partition,
                            struct log_position position, int64_t newer)
{
    if (newer == partition->truncation.suspected_record)
        return;
    partition->truncation.suspected = position;
    partition->truncation.suspected_record = newer;
    partition->fetch_offset = MIN(partition->fetch_offset, newer);
    consumer_reassign(self->scheduler->consumer);
}

/* Whether a log that is too short, and shows no other sign of a loss, has to be looked up again. */
static bool may_be_stale(struct partition *partition, struct log_position position, int64_t end,
                         int64_t newer)
{
    int64_t *since_ms = &partition->truncation.short_since_ms;
    if (partition->state == PARTITION_TRUNCATED || end >= position.offset || newer >= 0) {
        *since_ms = 0;
        return false;
    }
    if (!*since_ms)
        *since_ms = clock_ms();
    return clock_ms() - *since_ms < MIN_SHORT_LOG_MS;
}

/* False if the lookup failed for this partition. */
static bool apply_result(struct log_check *self, struct partition *partition, int index)
{
    const struct query *query = &self->lookup.queries[index];
    const rd_kafka_topic_partition_t *end = &self->lookup.ends->elems[index];
    const rd_kafka_topic_partition_t *newer = &self->lookup.newer->elems[index];
    bool failed = self->lookup.failed || end->err || newer->err || end->offset < 0 ||
                  may_be_stale(partition, query->position, end->offset, newer->offset);
    if (partition->state == PARTITION_CHECKING &&
        (!failed || clock_ms() >= partition->truncation.check_deadline_ms)) {
        partition_move(self->scheduler, partition, PARTITION_READING);
        partition->truncation.missed_deadline = failed;
    }
    if (!failed) {
        partition->truncation.checked_ms = self->lookup.began_ms;
        partition->truncation.missed_deadline = false;
    }
    if (failed) {
        if (partition->state == PARTITION_READING || partition->state == PARTITION_CHECKING)
            log_check_request(partition, query->position, query->idle_ms);
    } else if (partition->state == PARTITION_TRUNCATED) {
        if (query->state == PARTITION_TRUNCATED)
            partition_end_recovery(self->scheduler, partition, end->offset, newer->offset);
    } else if (end->offset < query->position.offset) {
        partition_begin_recovery(self->scheduler, partition, query->position);
    } else if (newer->offset >= 0 && newer->offset < query->position.offset) {
        refetch_suspect(self, partition, query->position, newer->offset);
    }
    return !failed;
}

/* After a failed lookup, only this partition stays paused, and the consumer polls the others. */
static void end_deferral(struct log_check *self, bool is_checked)
{
    struct partition *partition = STEAL(self->deferred);
    if (!is_checked && partition->state == PARTITION_READING)
        log_check_start(self, partition);
    consumer_resume(self->scheduler->consumer);
}

static void free_lookup(struct log_check *self)
{
    free(STEAL(self->lookup.queries));
    kafka_partitions_cleanup(&self->lookup.ends);
    kafka_partitions_cleanup(&self->lookup.newer);
}

/* The ends come first, so that a record that arrives in between is not skipped. */
static void look_up(void *arg)
{
    struct log_check *self = arg;
    rd_kafka_t *kafka = self->scheduler->admin;
    self->lookup.failed =
        (self->lookup.needs_ends &&
         rd_kafka_offsets_for_times(kafka, self->lookup.ends, LOOKUP_TIMEOUT_MS)) ||
        rd_kafka_offsets_for_times(kafka, self->lookup.newer, LOOKUP_TIMEOUT_MS);
}

static void on_looked_up(void *arg)
{
    struct log_check *self = arg;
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
    struct log_check *self = arg;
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

void log_check_wake(struct log_check *self)
{
    if (!watch_is_set(self->timer))
        watch_soon(self->timer);
}

void log_check_now(struct log_check *self, struct partition *partition)
{
    if (partition->state == PARTITION_READING) {
        self->deferred = partition;
        log_check_request(partition, partition_position(partition), INT64_MAX);
    }
    watch_soon(self->timer);
}

struct log_check *log_check_new(struct scheduler *scheduler)
{
    struct log_check *self = mem_alloc(sizeof *self);
    self->scheduler = scheduler;
    self->timer = watch_timer(scheduler->daemon.loop, start_lookup, self);
    return self;
}

void log_check_free(struct log_check *self)
{
    if (!self)
        return;
    free_lookup(self);
    watch_free(self->timer);
    free(self);
}
