/* The worker daemon, which runs jobs in sandboxes. */
#pragma once

#include "lib/config/config.h"

/* Runs until SIGINT or SIGTERM. */
bool worker_run(const struct config *config, struct error *err);
