/* The reply topics that a command reads, each from where it ended when it was added. */
#pragma once

#include "scheduler/kafka.h"

struct feeds;

/* The eventfd `bell` rings when a record has come. */
struct feeds *feeds_new(const struct config *config, bool builtin, int bell, struct error *err);
void feeds_free(struct feeds *feeds);

/* Once it has succeeded, no record that is written to the topic is missed. */
rd_kafka_resp_err_t feeds_add(struct feeds *feeds, const char *topic, int timeout_ms);

/* For the caller to destroy, or NULL if none waits. */
rd_kafka_message_t *feeds_next(struct feeds *feeds);

/* Whether Kafka has deleted records before they were read. */
bool feeds_have_gap(const struct feeds *feeds);
