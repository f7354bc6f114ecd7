#include "scheduler/kafka.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/text.h"

#define COMPLAINT_MS 10000
#define RECORD_OVERHEAD 2048 /* key, headers and framing */

struct property {
    const char *name;
    const char *value;
};

/* librdkafka repeats itself several times a second while a broker is down. */
static void on_log(const rd_kafka_t *kafka, int level, const char *facility, const char *message)
{
    enum { SYSLOG_WARNING = 4 };
    static _Atomic int64_t complained_ms;
    (void)kafka;
    bool repeats = text_equal(facility, "FAIL") || text_equal(facility, "ERROR");
    /* A new broker needs a moment for its first producer. Producers and consumers share properties,
     * and the built-in broker lacks one of them. */
    bool expected = strstr(message, "Coordinator load in progress") ||
                    text_equal(facility, "CONFWARN") || text_equal(facility, "AUTOCREATE");
    if (level > SYSLOG_WARNING || expected ||
        (repeats && complained_ms && clock_ms() - complained_ms < COMPLAINT_MS)) {
        log_debug("Kafka: %s", message);
        return;
    }
    if (repeats)
        complained_ms = clock_ms();
    log_warning("Kafka: %s", message);
}

static bool set(rd_kafka_conf_t *conf, const char *name, const char *value, struct error *err)
{
    char why[512];
    return rd_kafka_conf_set(conf, name, value, why, sizeof why) == RD_KAFKA_CONF_OK ||
           error_set(err, ERROR_SYSTEM, "Kafka property %s: %s", name, why);
}

static rd_kafka_conf_t *make_conf(const struct config *config, const struct property *properties,
                                  struct error *err)
{
    if (!config_require(config, "brokers", err))
        return NULL;
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_log_cb(conf, on_log);
    bool sound = set(conf, "bootstrap.servers", config->brokers, err) &&
                 set(conf, "client.id", "boxfleet", err) &&
                 set(conf, "socket.nagle.disable", "true", err) &&
                 set(conf, "socket.keepalive.enable", "true", err) &&
                 set(conf, "reconnect.backoff.max.ms", "1000", err) &&
                 set(conf, "allow.auto.create.topics", "false", err);
    for (; sound && properties->name; properties++)
        sound = !properties->value || set(conf, properties->name, properties->value, err);
    JS_EACH (member, config->kafka)
        sound = sound && set(conf, member.key, js_bytes(member.value).data, err);
    if (sound)
        return conf;
    rd_kafka_conf_destroy(conf);
    return NULL;
}

rd_kafka_conf_t *kafka_producer_conf(const struct config *config, int64_t max_record,
                                     struct error *err)
{
    AUTO_FREE char *max_bytes = mem_printf("%lld", (long long)max_record + RECORD_OVERHEAD);
    const struct property properties[] = {
        {"enable.idempotence", "true"},
        {"partitioner", "murmur2_random"}, /* as Java clients have it */
        {"linger.ms", "0"},
        {"message.max.bytes", max_bytes},
        {"message.timeout.ms", "0"},                   /* wait out a broker that is down */
        {"queue.buffering.max.messages", "10000000"},  /* callers keep their own bound */
        {"topic.metadata.propagation.max.ms", "3000"}, /* how long a new topic may stay unknown */
        {0},
    };
    return make_conf(config, properties, err);
}

rd_kafka_conf_t *kafka_consumer_conf(const struct config *config, const char *group, bool builtin,
                                     struct error *err)
{
    const struct property properties[] = {
        {"group.id", group},
        {"enable.auto.commit", "false"},
        {"enable.auto.offset.store", "false"},
        {"auto.offset.reset", "earliest"},
        /* The cooperative protocol crashes or hangs librdkafka before 2.10. */
        {"partition.assignment.strategy", "roundrobin"},
        {"session.timeout.ms", builtin ? "3000" : "10000"},
        {"heartbeat.interval.ms", "1000"},
        /* A command may print slowly, and should still take a whole stream off the built-in broker.
         */
        {"queued.max.messages.kbytes", group ? "32768" : "131072"},
        /* A real broker answers a waiting fetch as soon as a record arrives, so this only bounds
         * how long a resumed partition waits. The built-in one always waits it out. */
        {"fetch.wait.max.ms", builtin ? "5" : "100"},
        {"fetch.error.backoff.ms", "100"},
        {"topic.metadata.refresh.interval.ms", "10000"}, /* to notice partitions that are added */
        {0},
    };
    return make_conf(config, properties, err);
}

rd_kafka_t *kafka_new(rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *err)
{
    char why[512];
    rd_kafka_t *kafka = rd_kafka_new(type, conf, why, sizeof why);
    if (!kafka) {
        rd_kafka_conf_destroy(conf);
        error_set(err, ERROR_SYSTEM, "setting up Kafka: %s", why);
    }
    return kafka;
}

bool kafka_reach(rd_kafka_t *kafka, const struct config *config, int timeout_ms, bool *builtin,
                 struct error *err)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = rd_kafka_metadata(kafka, 0, NULL, &metadata, timeout_ms);
    if (failure)
        return error_set(err, ERROR_SYSTEM, "Kafka at %s does not answer (%s)", config->brokers,
                         rd_kafka_err2str(failure));
    rd_kafka_metadata_destroy(metadata);
    char *cluster = rd_kafka_clusterid(kafka, timeout_ms);
    *builtin = cluster && text_starts(cluster, "mockCluster");
    if (cluster)
        rd_kafka_mem_free(kafka, cluster);
    return true;
}

int64_t kafka_oldest(rd_kafka_t *kafka, const rd_kafka_message_t *message)
{
    int64_t low = -1;
    int64_t high;
    rd_kafka_get_watermark_offsets(kafka, rd_kafka_topic_name(message->rkt), message->partition,
                                   &low, &high);
    return low < 0 ? message->offset : MIN(low, message->offset);
}

char *kafka_header(const rd_kafka_message_t *message, const char *name)
{
    rd_kafka_headers_t *headers;
    const void *value = NULL;
    size_t len;
    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, name, &value, &len) || !value)
        return NULL;
    return mem_strndup(value, len);
}

struct kafka_bell {
    rd_kafka_queue_t *queue;
    int fd;
    struct watch *watch;
    loop_fn *fn;
    void *arg;
};

static void on_ring(void *arg)
{
    struct kafka_bell *bell = arg;
    eventfd_t rings;
    eventfd_read(bell->fd, &rings);
    bell->fn(bell->arg);
}

struct kafka_bell *kafka_bell_new(struct loop *loop, rd_kafka_queue_t *queue, loop_fn *fn,
                                  void *arg)
{
    struct kafka_bell *bell = mem_alloc(sizeof *bell);
    *bell = (struct kafka_bell){queue, eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), NULL, fn, arg};
    if (bell->fd < 0)
        abort();
    bell->watch = watch_readable(loop, bell->fd, on_ring, bell);
    watch_start(bell->watch);
    rd_kafka_queue_io_event_enable(queue, bell->fd, &(eventfd_t){1}, sizeof(eventfd_t));
    return bell;
}

void kafka_bell_ring(struct kafka_bell *bell)
{
    eventfd_write(bell->fd, 1);
}

void kafka_bell_free(struct kafka_bell *bell)
{
    if (!bell)
        return;
    rd_kafka_queue_io_event_enable(bell->queue, -1, NULL, 0);
    rd_kafka_queue_destroy(bell->queue);
    watch_free(bell->watch);
    close(bell->fd);
    free(bell);
}
