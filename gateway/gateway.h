#pragma once

#include "lib/config/config.h"

/* Runs a gateway until it is told to stop. */
bool gateway_run(const struct config *config, struct error *err);
