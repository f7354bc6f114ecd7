#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"
#include "lib/util/text.h"
#include "scheduler/parking.h"

/* A new record's timestamp may be this much older than one that was read before a truncation. */
#define CLOCK_SKEW_MS 10000

static const struct state states[] = {
    [PARTITION_ASSIGNED] = {"assigned",
                            STATE_BIT(PARTITION_CHECKING) | STATE_BIT(PARTITION_READING)},
    [PARTITION_CHECKING] = {"checking", STATE_BIT(PARTITION_READING)},
    [PARTITION_READING] = {"reading",
                           STATE_BIT(PARTITION_CHECKING) | STATE_BIT(PARTITION_TRUNCATED)},
    [PARTITION_TRUNCATED] = {"truncated", STATE_BIT(PARTITION_READING)},
};

void partition_add(struct scheduler *scheduler, const char *topic, int32_t number)
{
    struct partition *partition = mem_alloc(sizeof *partition);
    partition->name = mem_printf("%s:%d", topic, number);
    partition->topic = mem_strdup(topic);
    partition->number = number;
    partition->route = config_route(scheduler->daemon.config, topic);
    partition->is_control = text_equal(topic, partition->route->control_topic);
    partition->committed = partition->fetch_offset = -1;
    partition->truncation.suspected_record = -1;
    offsets_init(&partition->offsets);
    map_put(&scheduler->partitions, partition->name, partition);
}

struct partition *partition_find(const struct scheduler *scheduler, const char *topic,
                                 int32_t number)
{
    AUTO_FREE char *name = mem_printf("%s:%d", topic, number);
    return map_get(&scheduler->partitions, name);
}

void partition_drop_all(struct scheduler *scheduler)
{
    scheduler->assignment++;
    scheduler->dropped_pending_id = scheduler->last_pending_id;
    MAP_EACH (item, &scheduler->pending)
        pending_free(scheduler, item.value);
    MAP_EACH (item, &scheduler->partitions) {
        struct partition *partition = item.value;
        parking_drop(scheduler->parking, partition);
        map_remove(&scheduler->partitions, partition->name);
        offsets_free(&partition->offsets);
        free(partition->name);
        free(partition->topic);
        free(partition);
    }
}

void partition_move(struct scheduler *scheduler, struct partition *partition,
                    enum partition_state state)
{
    state_check_move(states, partition->state, state);
    if (partition->state == PARTITION_READING || state == PARTITION_READING)
        consumer_reassign(scheduler->consumer);
    partition->state = state;
}

struct log_position partition_position(const struct partition *partition)
{
    return (struct log_position){partition->offsets.next, partition->newest_ms, partition->read_ms};
}

void partition_check_gap(struct scheduler *scheduler, const struct partition *partition,
                         int64_t expected, int64_t oldest)
{
    if (oldest <= expected)
        return;
    AUTO_FREE char *message =
        mem_printf("Kafka deleted offsets %lld to %lld of %s before a scheduler admitted them, so "
                   "they get no result. The topic's retention is too small for its backlog",
                   (long long)expected, (long long)oldest - 1, partition->name);
    log_error("JOBS WERE LOST: %s", message);
    incidents_add(&scheduler->incidents, INCIDENT_JOBS_LOST, "%s.", message);
}

/* Records after the returned time are admitted again. That is safe for those that Redis still
 * remembers, so the allowance for skew reaches no further back. */
static int64_t answered_until_ms(const struct config *config, struct log_position position)
{
    int64_t newest_ms = MIN(position.newest_ms, position.read_ms);
    int64_t remembered_ms = clock_wall_ms() - config->remember_sec * 1000 / 2;
    return MAX(0, MIN(newest_ms, MAX(newest_ms - CLOCK_SKEW_MS, remembered_ms)));
}

void partition_begin_recovery(struct scheduler *scheduler, struct partition *partition,
                              struct log_position position)
{
    partition_move(scheduler, partition, PARTITION_TRUNCATED);
    partition->truncation.answered = (struct log_position){
        .offset = MIN(position.offset, offsets_prefix(&partition->offsets)),
        .newest_ms = answered_until_ms(scheduler->daemon.config, position),
    };
    parking_drop(scheduler->parking, partition);
}

/* Unfinished jobs are still answered, although their records may be gone. */
void partition_end_recovery(struct scheduler *scheduler, struct partition *partition, int64_t end,
                            int64_t newer)
{
    int64_t resume = MIN(partition->truncation.answered.offset, newer >= 0 ? newer : end);
    AUTO_FREE char *message = mem_printf(
        "Kafka has lost records of %s, or the topic was recreated: it had been read up to offset "
        "%lld, and reading resumes at %lld. Lost jobs may get no result",
        partition->name, (long long)partition->offsets.next, (long long)resume);
    log_error("JOBS WERE LOST: %s", message);
    incidents_add(&scheduler->incidents, INCIDENT_JOBS_LOST, "%s.", message);

    offsets_rewind(&partition->offsets, resume);
    partition->fetch_offset = resume;
    partition->end = end;
    partition->must_commit = true;
    partition->truncation.idle_ms = 0;
    partition->truncation.suspected = (struct log_position){0};
    partition->truncation.suspected_record = -1;
    partition_move(scheduler, partition, PARTITION_READING);
    retention_rewind(scheduler, partition);
}
