/* The program that a worker puts into its sandboxes. */
#pragma once

#include "lib/config/config.h"

/* Copies the guest program into a sealed file in memory, so that every sandbox of this worker runs
 * the same one, whatever happens to the file. Returns -1 on failure. */
int guest_load(const struct config *config, struct error *err);
