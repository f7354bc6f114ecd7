/* The fleet's four topics. */
#pragma once

#include "scheduler/kafka.h"

struct topic {
    const char *name;
    int partitions;
    int64_t max_record;
};

#define TOPIC_COUNT 4

void topics_of(const struct config *config, struct topic topics[TOPIC_COUNT]);

/* Creates those that are missing. Blocks for a few seconds at most. */
bool topics_ensure(rd_kafka_t *kafka, const struct config *config, struct error *err);
