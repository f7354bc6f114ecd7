#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "scheduler/parking.h"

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
