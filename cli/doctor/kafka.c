#include "cli/doctor/doctor.h"
#include "lib/util/text.h"
#include "service/topics.h"

#define TIMEOUT_MS 4000

/* Returns the topic's max.message.bytes, or -1. */
static int64_t max_record_of(rd_kafka_t *kafka, const char *topic)
{
    char why[256];
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    rd_kafka_AdminOptions_t *options =
        rd_kafka_AdminOptions_new(kafka, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    rd_kafka_AdminOptions_set_request_timeout(options, TIMEOUT_MS, why, sizeof why);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka);
    rd_kafka_DescribeConfigs(kafka, &resource, 1, options, queue);
    rd_kafka_event_t *event = rd_kafka_queue_poll(queue, -1);

    size_t count = 0;
    const rd_kafka_ConfigResource_t **resources =
        rd_kafka_event_error(event) ? NULL
                                    : rd_kafka_DescribeConfigs_result_resources(
                                          rd_kafka_event_DescribeConfigs_result(event), &count);
    const rd_kafka_ConfigEntry_t **entries =
        count ? rd_kafka_ConfigResource_configs(resources[0], &count) : NULL;
    int64_t max_bytes = -1;
    for (size_t i = 0; i < count; i++)
        if (text_equal(rd_kafka_ConfigEntry_name(entries[i]), "max.message.bytes") &&
            rd_kafka_ConfigEntry_value(entries[i]))
            max_bytes = strtoll(rd_kafka_ConfigEntry_value(entries[i]), NULL, 10);

    rd_kafka_event_destroy(event);
    rd_kafka_queue_destroy(queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy(resource);
    return max_bytes;
}

static void check_size(struct doctor *doctor, rd_kafka_t *kafka, const struct topic *topic,
                       int partitions)
{
    bool is_jobs = config_route(doctor->config, topic->name);
    const char *setting = is_jobs ? "max_job_bytes" : "max_result_bytes";
    long long max_bytes = max_record_of(kafka, topic->name);
    if (max_bytes < 0)
        doctor_report(
            doctor, CHECK_WARNING, "kafka topic",
            "the settings of %s cannot be read: allow DescribeConfigs, or see for yourself "
            "that its max.message.bytes is at least %lld",
            topic->name, (long long)topic->max_record);
    else if (max_bytes < topic->max_record)
        doctor_report(doctor, CHECK_FAILED, "kafka topic",
                      "%s takes records of up to %lld bytes, but %s is %lld: raise the topic's "
                      "max.message.bytes, or lower %s",
                      topic->name, max_bytes, setting, (long long)topic->max_record, setting);
    else
        doctor_report(doctor, CHECK_OK, "kafka topic",
                      "%s has %d partition%s, for up to %lld bytes", topic->name, partitions,
                      text_plural(partitions), max_bytes);
}

/* Returns whether it can be used. `creator` is the daemon that makes it. */
static bool check_topic(struct doctor *doctor, rd_kafka_t *kafka,
                        const struct rd_kafka_metadata *metadata, const struct topic *topic,
                        const char *creator)
{
    const struct rd_kafka_metadata_topic *found = metadata->topic_cnt ? metadata->topics : NULL;
    int leaderless = 0;
    for (int i = 0; found && i < found->partition_cnt; i++)
        leaderless += found->partitions[i].leader < 0;

    if (!found || found->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
        found->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        doctor_report(doctor, CHECK_WARNING, "kafka topic",
                      "%s is missing, or hidden from this client: start or restart a %s, which "
                      "creates it if it may, or create it yourself",
                      topic->name, creator);
        return false;
    }
    if (leaderless || !found->partition_cnt) {
        doctor_report(doctor, CHECK_FAILED, "kafka topic",
                      "%s has partitions without a leader: start the brokers that hold them",
                      topic->name);
        return false;
    }
    check_size(doctor, kafka, topic, found->partition_cnt);
    return true;
}

static void check_topics(struct doctor *doctor, rd_kafka_t *kafka)
{
    AUTO_FREE struct topic *topics = topics_list(doctor->config);
    for (const struct topic *topic = topics; topic->name; topic++) {
        const struct rd_kafka_metadata *metadata;
        rd_kafka_resp_err_t failure = kafka_describe(kafka, topic->name, TIMEOUT_MS, &metadata);
        if (failure) {
            doctor_report(doctor, CHECK_FAILED, "kafka topic",
                          "the topics cannot be listed (%s): check that the brokers' "
                          "advertised.listeners can be reached from here",
                          rd_kafka_err2str(failure));
            return;
        }
        check_topic(doctor, kafka, metadata, topic, "scheduler");
        rd_kafka_metadata_destroy(metadata);
    }
}

void doctor_check_kafka(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    struct error err;
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, NULL, &err);
    rd_kafka_t *kafka = conf ? kafka_new(RD_KAFKA_CONSUMER, conf, &err) : NULL;
    if (!kafka || !kafka_ping(kafka, config, TIMEOUT_MS, &err)) {
        doctor_report(doctor, CHECK_FAILED, "kafka", "%s", err.message);
    } else if (kafka_is_builtin(config)) {
        doctor_report(
            doctor, CHECK_WARNING, "kafka",
            "%s is the built-in broker of `boxfleet dev`, which drops records: use a real "
            "Kafka for work that matters",
            config->brokers);
    } else {
        doctor_report(doctor, CHECK_OK, "kafka", "%s answers librdkafka %s", config->brokers,
                      rd_kafka_version_str());
        check_topics(doctor, kafka);
    }
    if (kafka)
        rd_kafka_destroy(kafka);
}

/* An ACL for reading shows only in a fetch. This one starts at the end of a partition. */
static rd_kafka_resp_err_t try_fetch(rd_kafka_t *kafka, const char *name)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(kafka, name, NULL);
    if (!topic)
        return rd_kafka_last_error();
    rd_kafka_resp_err_t failure = RD_KAFKA_RESP_ERR__TIMED_OUT;
    if (rd_kafka_consume_start(topic, 0, RD_KAFKA_OFFSET_END) == 0) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, 2 * TIMEOUT_MS);
        if (message) {
            failure = message->err;
            rd_kafka_message_destroy(message);
        }
        rd_kafka_consume_stop(topic, 0);
    }
    rd_kafka_topic_destroy(topic);
    return failure == RD_KAFKA_RESP_ERR__PARTITION_EOF ? RD_KAFKA_RESP_ERR_NO_ERROR : failure;
}

static void check_gateway_access(struct doctor *doctor, rd_kafka_t *kafka)
{
    const struct config *config = doctor->config;
    AUTO_FREE char *name = mem_printf("%s" GATEWAY_TOPIC_SUFFIX, config->results_topic);
    struct topic topic = {name, (int)config->partitions, config->max_result_bytes};
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = kafka_describe(kafka, name, TIMEOUT_MS, &metadata);
    if (!failure) {
        bool is_usable = check_topic(doctor, kafka, metadata, &topic, "gateway");
        rd_kafka_metadata_destroy(metadata);
        if (!is_usable)
            return;
        failure = try_fetch(kafka, name);
    }
    if (failure)
        doctor_report(doctor, CHECK_FAILED, "gateway kafka",
                      "%s cannot be read (%s): a gateway needs Read on it, and Write on %s and %s",
                      name, rd_kafka_err2str(failure), config->jobs_topic, config->control_topic);
    else
        doctor_report(doctor, CHECK_OK, "gateway kafka",
                      "%s can be read. Not tried: a gateway's Write on %s and %s, and a "
                      "scheduler's on this topic",
                      name, config->jobs_topic, config->control_topic);
}

void doctor_check_gateway_topic(struct doctor *doctor)
{
    struct error err;
    rd_kafka_conf_t *conf = kafka_consumer_conf(doctor->config, NULL, &err);
    if (conf)
        rd_kafka_conf_set(conf, "enable.partition.eof", "true", NULL, 0);
    rd_kafka_t *kafka = conf ? kafka_new(RD_KAFKA_CONSUMER, conf, &err) : NULL;
    if (!kafka || !kafka_ping(kafka, doctor->config, TIMEOUT_MS, &err))
        doctor_report(doctor, CHECK_FAILED, "gateway kafka", "%s", err.message);
    else if (!kafka_is_builtin(doctor->config))
        check_gateway_access(doctor, kafka);
    kafka_destroy(kafka);
}
