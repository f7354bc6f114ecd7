/* The servers of `boxfleet dev`. */
#pragma once

#include "cli/dev/supervisor.h"
#include "lib/kafka/kafka.h"

/* librdkafka's built-in broker, in this process. */
struct dev_broker {
    rd_kafka_t *kafka;
    struct rd_kafka_mock_cluster_s *cluster;
};

/* Starts it with the fleet's topics, and sets config->brokers. */
bool dev_broker_start(struct dev_broker *broker, struct config *config, struct error *err);
void dev_broker_stop(struct dev_broker *broker);

/* A free port of loopback, or -1. It is below the ephemeral range, so that the kernel does not
 * assign it while its server is down. */
int dev_free_port(struct error *err);

/* Starts a Redis on a free port of loopback, with its data in `dir`, and sets config->redis. */
bool dev_redis_start(struct supervisor *supervisor, const char *dir, struct config *config,
                     struct error *err);
