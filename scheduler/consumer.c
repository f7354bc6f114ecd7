/* The consumer group. It is always polled, however long jobs take. Past a bound of unfinished work
 * the jobs topic is paused, so that a backlog stays in Kafka. */
#include <string.h>

#include "base/log.h"
#include "proto/fault.h"
#include "proto/text.h"
#include "scheduler/state.h"

#define POLL_BATCH 256
#define COMMIT_DELAY_MS 200
#define LOOKUP_MS 3000
#define UNADMITTED_JOBS 20000
#define UNADMITTED_BYTES (64 * MIB)

typedef rd_kafka_topic_partition_list_t list_t;

struct consumer {
    struct scheduler *scheduler;
    const struct config *config;
    rd_kafka_t *kafka;
    struct kafka_bell *bell;
    struct map partitions;
    struct watch *commit_timer;
    size_t commits_open;
    bool paused;
    bool closing;

    /* A pool thread asks where the partitions of an assignment start. */
    list_t *lookup;
    int64_t lookup_assignment;
    int64_t assignment;
};

static struct partition *find(const struct consumer *consumer, const char *topic, int32_t number)
{
    AUTO_FREE char *name = mem_printf("%s:%d", topic, number);
    return map_get(&consumer->partitions, name);
}

static void check_gap(const struct partition *partition, int64_t expected, int64_t oldest)
{
    if (expected >= 0 && oldest > expected)
        log_error(
            "JOBS WERE LOST: Kafka deleted offsets %lld to %lld of %s before a scheduler read "
            "them, so they get no result. The topic's retention is too small for its backlog",
            (long long)expected, (long long)oldest - 1, partition->name);
}

static void on_known_commit(struct consumer *consumer, const rd_kafka_topic_partition_t *entry)
{
    struct partition *partition = find(consumer, entry->topic, entry->partition);
    if (partition)
        partition->committed = MAX(partition->committed, entry->offset);
    release_jobs(consumer->scheduler, entry->topic, entry->partition, entry->offset);
}

static void on_commit(rd_kafka_t *kafka, rd_kafka_resp_err_t failure, list_t *list, void *arg)
{
    (void)kafka;
    struct consumer *consumer = arg;
    consumer->commits_open -= consumer->commits_open > 0;
    if (failure)
        log_debug("committing: %s", rd_kafka_err2str(failure));
    else
        CRASH_POINT("committed");
    for (int i = 0; !failure && !consumer->closing && i < list->cnt; i++)
        if (!list->elems[i].err)
            on_known_commit(consumer, &list->elems[i]);
}

static bool has_progress(const struct partition *partition)
{
    int64_t prefix = offsets_prefix(&partition->offsets);
    return prefix > partition->committed && prefix > partition->first;
}

static void commit(struct consumer *consumer)
{
    list_t *list = rd_kafka_topic_partition_list_new(0);
    MAP_EACH (item, &consumer->partitions) {
        const struct partition *partition = item.value;
        if (has_progress(partition))
            rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset =
                offsets_prefix(&partition->offsets);
    }
    if (list->cnt && !rd_kafka_commit(consumer->kafka, list, true))
        consumer->commits_open++;
    rd_kafka_topic_partition_list_destroy(list);
}

static void on_commit_timer(void *arg)
{
    struct consumer *consumer = arg;
    if (consumer->commits_open)
        watch_after(consumer->commit_timer, COMMIT_DELAY_MS);
    else
        commit(consumer);
}

static void set_paused(struct consumer *consumer, bool paused)
{
    if (paused == consumer->paused)
        return;
    consumer->paused = paused;
    list_t *list = rd_kafka_topic_partition_list_new(0);
    MAP_EACH (item, &consumer->partitions) {
        const struct partition *partition = item.value;
        if (!partition->is_control)
            rd_kafka_topic_partition_list_add(list, partition->topic, partition->number);
    }
    (paused ? rd_kafka_pause_partitions : rd_kafka_resume_partitions)(consumer->kafka, list);
    rd_kafka_topic_partition_list_destroy(list);
    log_debug("%s the jobs topic", paused ? "paused" : "resumed");
}

/* Pauses at a bound, and resumes at three quarters of it. */
static void regulate(struct consumer *consumer)
{
    const struct scheduler *scheduler = consumer->scheduler;
    const struct config *config = consumer->config;
    double load = MAX(MAX((double)map_count(&scheduler->tickets) / (double)config->max_pending_jobs,
                          (double)scheduler->ticket_bytes / (double)config->max_pending_bytes),
                      MAX((double)scheduler->admission.count / UNADMITTED_JOBS,
                          (double)scheduler->admission.bytes / UNADMITTED_BYTES));
    set_paused(consumer, scheduler->draining || load >= (consumer->paused ? 0.75 : 1));
}

void consumer_on_progress(struct consumer *consumer)
{
    regulate(consumer);
    if (!watch_is_set(consumer->commit_timer))
        watch_after(consumer->commit_timer, COMMIT_DELAY_MS);
}

static void look_up_starts(void *arg)
{
    struct consumer *consumer = arg;
    if (rd_kafka_committed(consumer->kafka, consumer->lookup, LOOKUP_MS))
        consumer->lookup_assignment = -1;
}

static void on_starts(void *arg)
{
    struct consumer *consumer = arg;
    for (int i = 0;
         consumer->lookup_assignment == consumer->assignment && i < consumer->lookup->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &consumer->lookup->elems[i];
        struct partition *partition = find(consumer, entry->topic, entry->partition);
        if (!partition || entry->err)
            continue;
        partition->start = MAX(entry->offset, 0);
        check_gap(partition, partition->start, partition->oldest);
        if (entry->offset > 0) /* its last owner may have died before it could release them */
            on_known_commit(consumer, entry);
    }
    rd_kafka_topic_partition_list_destroy(STEAL(consumer->lookup));
}

static void ask_for_starts(struct consumer *consumer)
{
    if (consumer->lookup)
        return;
    list_t *list = rd_kafka_topic_partition_list_new(0);
    MAP_EACH (item, &consumer->partitions) {
        const struct partition *partition = item.value;
        if (partition->start < 0)
            rd_kafka_topic_partition_list_add(list, partition->topic, partition->number);
    }
    if (!list->cnt) {
        rd_kafka_topic_partition_list_destroy(list);
        return;
    }
    consumer->lookup = list;
    consumer->lookup_assignment = consumer->assignment;
    pool_run(consumer->scheduler->daemon.pool, look_up_starts, on_starts, consumer);
}

static void drop_partitions(struct consumer *consumer)
{
    MAP_EACH (item, &consumer->partitions) {
        struct partition *partition = item.value;
        while (!TAILQ_EMPTY(&partition->offsets.unfinished))
            ticket_free(consumer->scheduler,
                        (struct ticket *)TAILQ_FIRST(&partition->offsets.unfinished));
        map_remove(&consumer->partitions, partition->name);
        free(partition->name);
        free(partition->topic);
        free(partition);
    }
}

static void add_partition(struct consumer *consumer, const rd_kafka_topic_partition_t *entry)
{
    struct partition *partition = mem_alloc(sizeof *partition);
    partition->name = mem_printf("%s:%d", entry->topic, entry->partition);
    partition->topic = mem_strdup(entry->topic);
    partition->number = entry->partition;
    partition->route = config_route(consumer->config, entry->topic);
    partition->is_control = text_equal(entry->topic, partition->route->control_topic);
    partition->committed = partition->first = partition->start = -1;
    offsets_init(&partition->offsets);
    map_put(&consumer->partitions, partition->name, partition);
}

static void on_rebalance(rd_kafka_t *kafka, rd_kafka_resp_err_t event, list_t *list, void *arg)
{
    struct consumer *consumer = arg;
    bool assigned = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS && !consumer->closing;
    if (!rd_kafka_assignment_lost(kafka))
        commit(consumer);
    set_paused(consumer, false); /* librdkafka would remember a pause if the partition came back */
    drop_partitions(consumer);
    consumer->assignment++;
    rd_kafka_assign(kafka, assigned ? list : NULL);
    if (!assigned)
        return;
    for (int i = 0; i < list->cnt; i++)
        add_partition(consumer, &list->elems[i]);
    log_info("assigned %d partition%s", list->cnt, text_plural(list->cnt));
    regulate(consumer);
    ask_for_starts(consumer);
    watch_soon(consumer->scheduler->beat);
}

static void on_message(struct consumer *consumer, const rd_kafka_message_t *message)
{
    if (message->err) {
        log_warning("Kafka: %s", rd_kafka_message_errstr(message));
        return;
    }
    struct partition *partition =
        find(consumer, rd_kafka_topic_name(message->rkt), message->partition);
    if (!partition || message->offset < partition->offsets.next) /* resuming can repeat records */
        return;
    if (partition->first < 0) {
        partition->first = message->offset;
        partition->oldest = kafka_oldest(consumer->kafka, message);
        check_gap(partition, partition->start, partition->oldest);
    } else if (message->offset > partition->offsets.next) {
        check_gap(partition, partition->offsets.next, kafka_oldest(consumer->kafka, message));
    }
    admission_add(consumer->scheduler, ticket_open(consumer->scheduler, partition, message),
                  message);
    regulate(consumer);
}

static void poll_records(void *arg)
{
    struct consumer *consumer = arg;
    for (int count = 0; count < POLL_BATCH; count++) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer->kafka, 0);
        if (!message)
            return;
        on_message(consumer, message);
        rd_kafka_message_destroy(message);
    }
    kafka_bell_ring(consumer->bell);
}

static void subscribe(struct consumer *consumer)
{
    list_t *topics = rd_kafka_topic_partition_list_new(2);
    for (size_t i = 0; i < consumer->config->route_count; i++) {
        const struct route *route = &consumer->config->routes[i];
        rd_kafka_topic_partition_list_add(topics, route->jobs_topic, RD_KAFKA_PARTITION_UA);
        if (route->control_topic)
            rd_kafka_topic_partition_list_add(topics, route->control_topic, RD_KAFKA_PARTITION_UA);
    }
    rd_kafka_resp_err_t failure = rd_kafka_subscribe(consumer->kafka, topics);
    if (failure)
        log_error("subscribing: %s", rd_kafka_err2str(failure));
    rd_kafka_topic_partition_list_destroy(topics);
}

struct consumer *consumer_new(struct scheduler *scheduler, bool builtin, struct error *err)
{
    const struct config *config = scheduler->daemon.config;
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, config->group, builtin, err);
    if (!conf)
        return NULL;
    AUTO_FREE struct consumer *consumer = mem_alloc(sizeof *consumer);
    rd_kafka_conf_set_opaque(conf, consumer);
    rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
    rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
    rd_kafka_t *kafka = kafka_new(RD_KAFKA_CONSUMER, conf, err);
    if (!kafka)
        return NULL;
    rd_kafka_poll_set_consumer(kafka);
    struct loop *loop = scheduler->daemon.loop;
    *consumer = (struct consumer){scheduler, config, kafka};
    consumer->bell =
        kafka_bell_new(loop, rd_kafka_queue_get_consumer(kafka), poll_records, consumer);
    consumer->commit_timer = watch_timer(loop, on_commit_timer, consumer);
    subscribe(consumer);
    return STEAL(consumer);
}

void consumer_tend(struct consumer *consumer)
{
    poll_records(consumer); /* which tells librdkafka that this member is alive */
    consumer_on_progress(consumer);
    ask_for_starts(consumer);
}

bool consumer_is_committed(const struct consumer *consumer)
{
    MAP_EACH (item, &consumer->partitions)
        if (has_progress(item.value))
            return false;
    return true;
}

json_object *consumer_uncommitted(const struct consumer *consumer)
{
    json_object *offsets = json_object_new_object();
    MAP_EACH (item, consumer ? &consumer->partitions : &(struct map){0}) {
        const struct partition *partition = item.value;
        if (partition->offsets.next > partition->committed)
            js_setf(offsets, partition->name, "%lld", (long long)partition->offsets.next);
    }
    return offsets;
}

const struct map *consumer_partitions(struct consumer *consumer)
{
    MAP_EACH (item, &consumer->partitions) {
        struct partition *partition = item.value;
        int64_t low = -1;
        int64_t high = -1;
        rd_kafka_get_watermark_offsets(consumer->kafka, partition->topic, partition->number, &low,
                                       &high);
        partition->end = MAX(partition->end, high);
    }
    return &consumer->partitions;
}

bool consumer_is_paused(const struct consumer *consumer)
{
    return consumer->paused;
}

void consumer_free(struct consumer *consumer, bool say_goodbye)
{
    if (!consumer)
        return;
    consumer->closing = true;
    kafka_bell_free(consumer->bell);
    if (say_goodbye)
        rd_kafka_consumer_close(consumer->kafka);
    drop_partitions(consumer);
    map_free(&consumer->partitions);
    if (consumer->lookup)
        rd_kafka_topic_partition_list_destroy(consumer->lookup);
    rd_kafka_destroy_flags(consumer->kafka, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    watch_free(consumer->commit_timer);
    free(consumer);
}
