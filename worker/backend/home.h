/* A worker's own folder under state_dir. It holds a lock on it for as long as it lives, so any
 * other worker on the host can tell the folder of a dead one, and remove it. */
#pragma once

#include "lib/config/config.h"

struct home {
    char *state_dir;
    char *path;
    int lock;
};

bool home_open(struct home *home, const struct config *config, struct error *err);

/* Makes state_dir and the home again if the path no longer leads to the locked directory. It
 * changes only `lock`, and one thread at a time may call it. These three block. */
bool home_repair(struct home *home, struct error *err);
bool home_try_writing(const struct home *home, struct error *err);
void home_sweep(const struct home *home);

void home_close(struct home *home);
