#include "scheduler/kafka_trouble.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define WARNING_INTERVAL_MS 10000
#define CAUSE_LASTS_MS 10000

/* Before it, a nonce was sent in a form that Kafka now refuses. */
#define SCRAM_VERSION 0x02060100
#define NO_TLS "if this port takes no TLS, correct `brokers` or security.protocol"
#define WRONG_PROTOCOL                                                                             \
    "if this port needs TLS or SASL, set security.protocol to ssl, sasl_ssl or sasl_plaintext"

/* The first row whose text is in librdkafka's message applies. Which call notices a hang-up is a
 * matter of chance, so the last rows go by the state that the connection was in. */
static const struct diagnosis {
    const char *text;
    const char *cure;
    bool is_rejection;
    int before_version; /* 0 for all */
} diagnoses[] = {
    {"mechanism SCRAM",
     "with Kafka 3.8.1 or later, SCRAM needs librdkafka 2.6.1, and this one is older. Build with "
     "a newer one, or use PLAIN over TLS or a client certificate",
     true, SCRAM_VERSION},
    {"Unsupported SASL mechanism", "set sasl.mechanism to one that the broker has", true},
    {"Request not valid in current SASL state",
     "this port takes no SASL: correct `brokers` or security.protocol", true},
    {"might require SASL", WRONG_PROTOCOL, false},
    {"SASL", "check sasl.mechanism, sasl.username and sasl.password", true},
    {"certificate verify failed",
     "name the brokers' authority in ssl.ca.location, and reach them by a name that their "
     "certificates have",
     true},
    {" alert ",
     "give a certificate that the broker trusts in ssl.certificate.location and ssl.key.location",
     true},
    {"SSL handshake failed", NO_TLS, false},
    {"in state SSL_HANDSHAKE", NO_TLS, false},
    {"in state APIVERSION_QUERY", WRONG_PROTOCOL, false},
    {"Disconnected", WRONG_PROTOCOL, false},
    {"", "start it, or correct `brokers`", false},
};

static const struct diagnosis *diagnose(const char *cause)
{
    const struct diagnosis *row = diagnoses;
    while (!strstr(cause, row->text) ||
           (row->before_version && rd_kafka_version() >= row->before_version))
        row++;
    return row;
}

static struct {
    pthread_mutex_t lock;
    char cause[1024];
    int64_t at_ms;
} latest = {PTHREAD_MUTEX_INITIALIZER};

/* A broker that refuses a client sometimes hangs up before it has said why. */
static void remember(const char *cause)
{
    pthread_mutex_lock(&latest.lock);
    if (!*cause || diagnose(cause)->is_rejection || !diagnose(latest.cause)->is_rejection ||
        clock_ms() - latest.at_ms > CAUSE_LASTS_MS) {
        snprintf(latest.cause, sizeof latest.cause, "%s", cause);
        latest.at_ms = clock_ms();
    }
    pthread_mutex_unlock(&latest.lock);
}

static char *recall(void)
{
    pthread_mutex_lock(&latest.lock);
    char *cause = mem_strdup(latest.cause);
    pthread_mutex_unlock(&latest.lock);
    return cause;
}

/* librdkafka repeats itself several times a second while a broker is down. */
void kafka_trouble_log(const rd_kafka_t *kafka, int level, const char *facility,
                       const char *message)
{
    enum { SYSLOG_WARNING = 4, SYSLOG_INFO = 6 };
    static _Atomic int64_t warned_ms;
    (void)kafka;
    bool is_failure = text_equal(facility, "FAIL") && level <= SYSLOG_INFO;
    bool repeats = is_failure || text_equal(facility, "ERROR");
    if (text_starts(message, "[thrd:") && strstr(message, "]: "))
        message = strstr(message, "]: ") + strlen("]: ");
    if (is_failure)
        remember(message);
    /* A new broker needs a moment for its first producer. Producers and consumers share properties,
     * and the built-in broker lacks one of them. */
    bool expected = strstr(message, "Coordinator load in progress") ||
                    text_equal(facility, "CONFWARN") || text_equal(facility, "AUTOCREATE");
    if (level > SYSLOG_WARNING || expected ||
        (repeats && warned_ms && clock_ms() - warned_ms < WARNING_INTERVAL_MS)) {
        log_debug("Kafka: %s", message);
        return;
    }
    if (repeats)
        warned_ms = clock_ms();
    if (is_failure && diagnose(message)->is_rejection)
        log_warning("Kafka: %s: %s", message, diagnose(message)->cure);
    else
        log_warning("Kafka: %s", message);
}

bool kafka_trouble_is_refusal(void)
{
    AUTO_FREE char *cause = recall();
    return diagnose(cause)->is_rejection;
}

bool kafka_trouble_explain(const char *brokers, rd_kafka_resp_err_t failure, struct error *err)
{
    AUTO_FREE char *cause = recall();
    const struct diagnosis *diagnosis = diagnose(cause);
    return error_set(err, ERROR_SYSTEM, "Kafka at %s %s (%s): %s", brokers,
                     diagnosis->is_rejection ? "cannot be used" : "does not answer",
                     *cause ? cause : rd_kafka_err2str(failure), diagnosis->cure);
}

void kafka_trouble_forget(void)
{
    remember("");
}
