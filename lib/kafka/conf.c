/* librdkafka's properties: boxfleet's own, then the user's. */
#include <string.h>

#include "lib/kafka/login.h"
#include "lib/kafka/properties.h"
#include "lib/kafka/token.h"
#include "lib/util/text.h"

#define RECORD_OVERHEAD 2048 /* key, headers and framing */

/* Records that were sent to a leader that has hung wait this long, even once it is replaced. */
#define REQUEST_TIMEOUT_MS "20000"

struct property {
    const char *name;
    const char *value;
};

/* Jobs would go unanswered if one of these properties contained this text. */
static const struct property unsupported[] = {
    {"enable.auto.offset.store", "true"},
    {"delivery.report.only.error", "true"},
    {"partition.assignment.strategy", "cooperative"},
    {"group.protocol", "consumer"},
    {"transactional.id", ""},
};

char *kafka_conf_value(const rd_kafka_conf_t *conf, const char *name)
{
    size_t size = 0;
    rd_kafka_conf_get(conf, name, NULL, &size);
    size += 1;
    char *value = mem_alloc(size);
    rd_kafka_conf_get(conf, name, value, &size);
    return value;
}

static bool set(rd_kafka_conf_t *conf, const char *name, const char *value, struct error *err)
{
    char why[512];
    return rd_kafka_conf_set(conf, name, value, why, sizeof why) == RD_KAFKA_CONF_OK ||
           error_set(err, ERROR_SYSTEM, "Kafka property %s: %s", name, why);
}

/* librdkafka would only warn, and go on without the security that was asked for. */
static bool check_user_property(const rd_kafka_conf_t *conf, const char *name, struct error *err)
{
    AUTO_FREE char *protocol = kafka_conf_value(conf, "security.protocol");
    bool lacks_tls = text_starts(name, "ssl.") && !strstr(protocol, "ssl");
    if (lacks_tls || (text_starts(name, "sasl.") && !strstr(protocol, "sasl")))
        return error_set(err, ERROR_SYSTEM,
                         "%s has no effect while security.protocol is %s: set that to %s", name,
                         protocol, lacks_tls ? "ssl or sasl_ssl" : "sasl_ssl or sasl_plaintext");
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        AUTO_FREE char *value =
            text_equal(name, unsupported[i].name) ? kafka_conf_value(conf, name) : NULL;
        if (value && strstr(value, unsupported[i].value))
            return error_set(err, ERROR_SYSTEM,
                             "with %s=%s, jobs would go unanswered: leave the property out", name,
                             value);
    }
    return true;
}

static bool set_user_properties(rd_kafka_conf_t *conf, const struct config *config,
                                struct error *err)
{
    AUTO_JS json_object *values = kafka_login_values(config, err);
    if (!values)
        return false;
    enum token_method method = kafka_token_method(values);
    JS_EACH (member, values)
        if (!kafka_token_owns(method, member.key) &&
            !set(conf, member.key, js_str(values, member.key), err))
            return kafka_property_prefix_origin(config, member.key, err);
    JS_EACH (member, values)
        if (!check_user_property(conf, member.key, err))
            return kafka_property_prefix_origin(config, member.key, err);
    return true;
}

static rd_kafka_conf_t *make_conf(const struct config *config, const struct property *properties,
                                  struct error *err)
{
    if (!config_require(config, "brokers", err))
        return NULL;
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_log_cb(conf, kafka_on_log);
    rd_kafka_conf_set_error_cb(conf, kafka_on_error);
    bool ok = set(conf, "bootstrap.servers", config->brokers, err) &&
              set(conf, "client.id", "boxfleet", err) &&
              set(conf, "log.thread.name", "false", err) &&
              set(conf, "socket.nagle.disable", "true", err) &&
              set(conf, "socket.keepalive.enable", "true", err) &&
              set(conf, "socket.timeout.ms", REQUEST_TIMEOUT_MS, err) &&
              set(conf, "reconnect.backoff.max.ms", "1000", err) &&
              set(conf, "ssl.endpoint.identification.algorithm", "https", err) &&
              set(conf, "allow.auto.create.topics", "false", err);
    for (; ok && properties->name; properties++)
        ok = !properties->value || set(conf, properties->name, properties->value, err);
    if (ok && set_user_properties(conf, config, err))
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

rd_kafka_t *kafka_admin_new(const struct config *config, struct error *err)
{
    rd_kafka_conf_t *conf = make_conf(config, (const struct property[]){{0}}, err);
    return conf ? kafka_new(RD_KAFKA_PRODUCER, conf, err) : NULL;
}

rd_kafka_conf_t *kafka_consumer_conf(const struct config *config, const char *group,
                                     struct error *err)
{
    bool builtin = kafka_is_builtin(config);
    bool has_own_timeout = js_get(config->kafka, "session.timeout.ms"); /* which may be longer */
    const struct property properties[] = {
        {"group.id", group},
        {"enable.auto.commit", "false"},
        {"enable.auto.offset.store", "false"},
        {"auto.offset.reset", "earliest"},
        /* The cooperative protocol crashes or hangs librdkafka before 2.10. */
        {"partition.assignment.strategy", "roundrobin"},
        {"session.timeout.ms", builtin ? "3000" : "10000"},
        /* If the built-in broker is late, it drops a joining member without an answer. This bounds
         * the wait for that answer, which is otherwise five minutes. */
        {"max.poll.interval.ms", builtin && !has_own_timeout ? "10000" : NULL},
        {"heartbeat.interval.ms", "1000"},
        /* A slow command must prefetch a whole stream before the built-in broker drops it. */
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
