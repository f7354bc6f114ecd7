/* The worker: the sandboxes' edge of the fleet. */
#pragma once

#include "lib/config/config.h"

/* Runs until SIGINT or SIGTERM. */
bool worker_run(const struct config *config, struct error *err);
