/* The scheduler: Kafka's edge of the fleet. */
#pragma once

#include "lib/config/config.h"

/* Runs until SIGINT or SIGTERM. */
bool scheduler_run(const struct config *config, struct error *err);
