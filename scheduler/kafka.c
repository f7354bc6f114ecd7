#include "scheduler/kafka.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "scheduler/kafka_trouble.h"

#define FIRST_TRY_MS 1000
#define DESTROY_SEC 5

void kafka_partitions_cleanup(partition_list **list)
{
    if (*list)
        rd_kafka_topic_partition_list_destroy(STEAL(*list));
}

bool kafka_is_forbidden(rd_kafka_resp_err_t failure)
{
    return failure == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           failure == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
}

bool kafka_is_unusable_topic(rd_kafka_resp_err_t failure)
{
    return kafka_is_forbidden(failure) || failure == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
           failure == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
           failure == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION ||
           failure == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;
}

static const char *cure_for(const char *why)
{
    if (text_starts(why, "ssl.key."))
        return ": give the certificate's key as a readable PEM file, and ssl.key.password if it "
               "has one";
    return text_starts(why, "ssl.") ? ": give a readable PEM file" : "";
}

rd_kafka_t *kafka_new(rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *err)
{
    char why[512];
    rd_kafka_t *kafka = rd_kafka_new(type, conf, why, sizeof why);
    if (!kafka) {
        rd_kafka_conf_destroy(conf);
        error_set(err, ERROR_SYSTEM, "setting up Kafka: %s%s", why, cure_for(why));
    }
    return kafka;
}

static void *destroy(void *kafka)
{
    rd_kafka_destroy_flags(kafka, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    return NULL;
}

void kafka_destroy(rd_kafka_t *kafka)
{
    pthread_t thread;
    struct timespec deadline = {.tv_sec = clock_wall_ms() / 1000 + DESTROY_SEC};
    if (!kafka || pthread_create(&thread, NULL, destroy, kafka) != 0)
        return;
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0) {
        log_warning("a Kafka client does not shut down: exiting without it");
        pthread_detach(thread);
    }
}

rd_kafka_resp_err_t kafka_describe(rd_kafka_t *kafka, const char *name, int timeout_ms,
                                   const struct rd_kafka_metadata **metadata)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(kafka, name, NULL);
    if (!topic)
        return rd_kafka_last_error();
    rd_kafka_resp_err_t failure = rd_kafka_metadata(kafka, 0, topic, metadata, timeout_ms);
    rd_kafka_topic_destroy(topic);
    return failure;
}

/* Any answer will do, also that the topic is missing or forbidden. */
bool kafka_reach(rd_kafka_t *kafka, const struct config *config, int timeout_ms, bool *builtin,
                 struct error *err)
{
    const struct rd_kafka_metadata *metadata = NULL;
    int first_ms = MIN(FIRST_TRY_MS, timeout_ms);
    rd_kafka_resp_err_t failure = kafka_describe(kafka, config->results_topic, first_ms, &metadata);
    if (failure && !kafka_trouble_is_refusal() && timeout_ms > first_ms)
        failure = kafka_describe(kafka, config->results_topic, timeout_ms - first_ms, &metadata);
    if (failure)
        return kafka_trouble_explain(config->brokers, failure, err);
    kafka_trouble_forget();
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

void kafka_queue_ring(rd_kafka_queue_t *queue, int bell)
{
    rd_kafka_queue_io_event_enable(queue, bell, &(eventfd_t){1}, sizeof(eventfd_t));
}

void kafka_queue_free(rd_kafka_queue_t *queue)
{
    if (!queue)
        return;
    rd_kafka_queue_io_event_enable(queue, -1, NULL, 0);
    rd_kafka_queue_destroy(queue);
}

struct kafka_watch {
    rd_kafka_queue_t *queue;
    int fd;
    struct watch *watch;
    loop_fn *fn;
    void *arg;
};

static void on_readable(void *arg)
{
    struct kafka_watch *bell = arg;
    eventfd_t rings;
    eventfd_read(bell->fd, &rings);
    bell->fn(bell->arg);
}

struct kafka_watch *kafka_watch_new(struct loop *loop, rd_kafka_queue_t *queue, loop_fn *fn,
                                    void *arg)
{
    struct kafka_watch *bell = mem_alloc(sizeof *bell);
    *bell = (struct kafka_watch){queue, eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), NULL, fn, arg};
    if (bell->fd < 0)
        abort();
    bell->watch = watch_readable(loop, bell->fd, on_readable, bell);
    watch_start(bell->watch);
    kafka_queue_ring(queue, bell->fd);
    return bell;
}

void kafka_watch_trigger(struct kafka_watch *bell)
{
    eventfd_write(bell->fd, 1);
}

void kafka_watch_free(struct kafka_watch *bell)
{
    if (!bell)
        return;
    kafka_queue_free(bell->queue);
    watch_free(bell->watch);
    close(bell->fd);
    free(bell);
}
