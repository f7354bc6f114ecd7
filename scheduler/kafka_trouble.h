/* Why Kafka cannot be reached. librdkafka's calls only time out, and the cause is in its log. So
 * the latest cause is kept, for the whole process, which speaks to one cluster. Any thread may
 * call. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "lib/util/error.h"

/* The log callback of every handle. */
void kafka_trouble_log(const rd_kafka_t *kafka, int level, const char *facility,
                       const char *message);

/* Whether the latest cause is about certificates or the login, which waiting does not cure. */
bool kafka_trouble_is_refusal(void);

/* Sets an error with the cause and the cure, and returns false. */
bool kafka_trouble_explain(const char *brokers, rd_kafka_resp_err_t failure, struct error *err);
void kafka_trouble_forget(void);
