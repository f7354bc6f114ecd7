/* The scheduler: moves jobs from Kafka to Redis, and their results back. */
#pragma once

#include "lib/config/config.h"

/* Runs until SIGINT or SIGTERM. */
bool scheduler_run(const struct config *config, struct error *err);
