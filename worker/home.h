/* A worker's own folder under state_dir. It holds a lock on it for as long as it lives, so any
 * other worker on the host can tell the folder of a dead one, and remove it. */
#pragma once

#include "base/config.h"

struct home {
    char *state_dir;
    char *path;
    int lock;
};

bool home_open(struct home *home, const struct config *config, struct error *err);
void home_sweep(const struct home *home); /* blocks */
void home_close(struct home *home);
