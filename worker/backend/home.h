/* A worker's private directory under state_dir. The worker holds a flock on it while it runs, so
 * other workers on the host can recognise and remove the directory of a dead one. */
#pragma once

#include "lib/config/config.h"

struct home {
    char *state_dir;
    char *path;
    int lock;
};

bool home_open(struct home *home, const struct config *config, struct error *err);

/* These three block. The first recreates state_dir and the directory if `path` no longer resolves
 * to the locked one. It changes only `lock`, and only one thread at a time may call it. */
bool home_repair(struct home *home, struct error *err);
bool home_try_writing(const struct home *home, struct error *err);
void home_sweep(const struct home *home);

void home_close(struct home *home);
