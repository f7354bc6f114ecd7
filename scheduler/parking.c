#include "scheduler/parking.h"

#include "lib/util/text.h"
#include "scheduler/range_reader.h"

#define WAKE_DELAY_MS 10
#define RETRY_MS 1000
#define MAX_SCAN_BYTES (64 * MIB) /* then the next range is scanned */
#define RECORD_OVERHEAD 1024      /* so that this also bounds the number of records */

/* The owner's records from mark.offset to `last` are parked. */
struct range {
    struct offset_mark mark;
    int64_t last;
    int64_t count;
    struct partition *partition;
    enum share_level level;
    struct owner owner;
    int64_t skipped_in_scan; /* that scan skipped a record, so it must skip the rest too */
    TAILQ_ENTRY(range) link;
};

/* One read of a partition for one range. It also admits records of the ranges that it overlaps. */
struct scan {
    int64_t number;
    struct partition *partition; /* NULL between scans */
    struct range *range;         /* NULL once the scan has done all that it can for it */
    int64_t start;
    int64_t next;
    int64_t bytes;
};

struct parking {
    struct scheduler *scheduler;
    struct range_reader *reader;
    struct watch *timer;
    TAILQ_HEAD(, range) ranges; /* scanned round-robin */
    int64_t range_count;
    int64_t record_count;
    char *latest_tenant;
    struct scan scan;
};

typedef bool share_fn(enum share_level level, double own, double total);

static bool is_within_share(const struct parking *parking, const struct owner *owner,
                            enum share_level level, share_fn *allows)
{
    const struct budget *budget = &parking->scheduler->budget;
    return allows(level, budget_used_by(budget, owner->keys[level]), budget_used(budget));
}

static bool can_admit(const struct parking *parking, const struct range *range, share_fn *allows)
{
    return parking->scheduler->state == SCHEDULER_RUNNING &&
           admission_load(parking->scheduler) < 1 &&
           is_within_share(parking, &range->owner, SHARE_TENANT, allows) &&
           is_within_share(parking, &range->owner, range->level, allows);
}

static struct range *range_new(struct parking *parking, const struct incoming *incoming,
                               enum share_level level)
{
    struct range *range = mem_alloc(sizeof *range);
    range->partition = incoming->partition;
    range->level = level;
    range->owner = owner_of(&incoming->job.envelope);
    range->skipped_in_scan = parking->scan.number;
    offsets_open(&range->partition->offsets, &range->mark, incoming->message->offset);
    map_put(&range->partition->parked, range->owner.keys[level], range);
    TAILQ_INSERT_TAIL(&parking->ranges, range, link);
    parking->range_count++;
    return range;
}

static void range_free(struct parking *parking, struct range *range)
{
    if (parking->scan.range == range)
        parking->scan.range = NULL;
    parking->record_count -= range->count;
    parking->range_count--;
    TAILQ_REMOVE(&parking->ranges, range, link);
    map_remove(&range->partition->parked, range->owner.keys[range->level]);
    offsets_close(&range->partition->offsets, &range->mark);
    owner_free(&range->owner);
    free(range);
}

/* Parks the record if its owner at this level has parked records, or has used its share. */
static bool park(struct parking *parking, const struct incoming *incoming, enum share_level level)
{
    struct range *range = map_get(&incoming->partition->parked, incoming->owner.keys[level]);
    if (!range && is_within_share(parking, &incoming->owner, level, fair_share_allows))
        return false;
    if (!range)
        range = range_new(parking, incoming, level);
    range->last = incoming->message->offset;
    range->count++;
    parking->record_count++;
    return true;
}

/* Cancels and invalid records are answered at once, so they are never parked. */
static bool may_be_parked(const struct incoming *incoming)
{
    return incoming->job.body && !text_equal(incoming->job.envelope.type, "cancel");
}

bool parking_take(struct parking *parking, const struct incoming *incoming)
{
    ASSERT_ON_LOOP();
    if (!may_be_parked(incoming) ||
        !(park(parking, incoming, SHARE_TENANT) || park(parking, incoming, SHARE_SESSION)))
        return false;
    retention_pin(parking->scheduler, incoming);
    mem_set(&parking->latest_tenant, incoming->job.envelope.tenant);
    parking_wake(parking);
    return true;
}

static struct range *range_of(const struct incoming *incoming)
{
    int64_t offset = incoming->message->offset;
    for (size_t level = 0; may_be_parked(incoming) && level < SHARE_LEVELS; level++) {
        struct range *range = map_get(&incoming->partition->parked, incoming->owner.keys[level]);
        if (range && range->mark.offset <= offset && offset <= range->last)
            return range;
    }
    return NULL;
}

static void unpark(struct parking *parking, struct incoming *incoming)
{
    struct scan *scan = &parking->scan;
    struct range *range = range_of(incoming);
    if (!range || range->mark.offset < scan->start || range->skipped_in_scan == scan->number)
        return;
    int64_t offset = incoming->message->offset;
    if (!can_admit(parking, range, fair_share_allows)) {
        range->skipped_in_scan = scan->number;
        offsets_move(&range->partition->offsets, &range->mark, offset);
        if (scan->range == range)
            scan->range = NULL;
        return;
    }
    if (range->level == SHARE_SESSION || !park(parking, incoming, SHARE_SESSION))
        admission_add(parking->scheduler, incoming);
    range->count--;
    parking->record_count--;
    if (offset == range->last)
        range_free(parking, range);
    else
        offsets_move(&range->partition->offsets, &range->mark, offset + 1);
}

static void end_scan(struct parking *parking, int64_t pause_ms)
{
    parking->scan.partition = NULL;
    parking->scan.range = NULL;
    range_reader_stop(parking->reader);
    watch_after(parking->timer, pause_ms);
}

/* Everything before `offset` has been read, or is no longer in Kafka. */
static void advance_scan(struct parking *parking, int64_t offset)
{
    struct scan *scan = &parking->scan;
    scan->next = offset;
    if (scan->range && offset > scan->range->last)
        range_free(parking, scan->range);
    else if (scan->range && offset > scan->range->mark.offset)
        offsets_move(&scan->partition->offsets, &scan->range->mark, offset);
}

static void on_record(void *arg, const rd_kafka_message_t *message, int64_t oldest)
{
    struct parking *parking = arg;
    struct scan *scan = &parking->scan;
    if (message->offset < scan->next)
        return;
    partition_check_gap(parking->scheduler, scan->partition, scan->next, oldest);
    advance_scan(parking, message->offset);
    bool is_end = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    if (!is_end) {
        struct incoming incoming;
        incoming_parse(&incoming, parking->scheduler->daemon.config, scan->partition, message);
        unpark(parking, &incoming);
        incoming_free(&incoming);
        advance_scan(parking, message->offset + 1);
        scan->bytes += (int64_t)message->len + RECORD_OVERHEAD;
    }
    if (is_end || !scan->range || scan->bytes > MAX_SCAN_BYTES) {
        end_scan(parking, is_end && scan->range ? RETRY_MS : 0);
        consumer_on_progress(parking->scheduler->consumer);
    }
}

static void on_stalled(void *arg)
{
    end_scan(arg, 0);
}

static void start_scan(void *arg)
{
    struct parking *parking = arg;
    struct range *range = TAILQ_FIRST(&parking->ranges);
    while (range && !can_admit(parking, range, fair_share_allows_refill))
        range = TAILQ_NEXT(range, link);
    if (!range)
        return;
    TAILQ_REMOVE(&parking->ranges, range, link);
    TAILQ_INSERT_TAIL(&parking->ranges, range, link);
    parking->scan = (struct scan){.number = parking->scan.number + 1,
                                  .partition = range->partition,
                                  .range = range,
                                  .start = range->mark.offset,
                                  .next = range->mark.offset};
    range_reader_start(parking->reader, range->partition->topic, range->partition->number,
                       range->mark.offset);
}

void parking_wake(struct parking *parking)
{
    if (parking->range_count && !parking->scan.partition && !watch_is_set(parking->timer))
        watch_after(parking->timer, WAKE_DELAY_MS);
}

void parking_drop(struct parking *parking, struct partition *partition)
{
    if (parking->scan.partition == partition)
        end_scan(parking, 0);
    MAP_EACH (item, &partition->parked)
        range_free(parking, item.value);
    map_free(&partition->parked);
}

int64_t parking_count(const struct parking *parking)
{
    return parking->record_count;
}

double parking_load(const struct parking *parking)
{
    int64_t max_ranges = parking->scheduler->daemon.config->max_pending_jobs;
    return MAX((double)parking->range_count / (double)max_ranges,
               retention_load(parking->scheduler));
}

const char *parking_latest_tenant(const struct parking *parking)
{
    return parking->latest_tenant;
}

struct parking *parking_new(struct scheduler *scheduler)
{
    struct parking *parking = mem_alloc(sizeof *parking);
    parking->scheduler = scheduler;
    parking->reader = range_reader_new(&scheduler->daemon, on_record, on_stalled, parking);
    parking->timer = watch_timer(scheduler->daemon.loop, start_scan, parking);
    TAILQ_INIT(&parking->ranges);
    return parking;
}

void parking_free(struct parking *parking)
{
    if (!parking)
        return;
    range_reader_free(parking->reader);
    watch_free(parking->timer);
    free(parking->latest_tenant);
    free(parking);
}
