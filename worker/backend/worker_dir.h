/* A worker's private directory under state_dir. The worker holds a flock on it while it runs, so
 * other workers on the host can recognise and remove the directory of a dead one. */
#pragma once

#include "lib/config/config.h"

struct worker_dir {
    char *state_dir;
    char *path;
    int lock;
};

bool worker_dir_open(struct worker_dir *self, const struct config *config, struct error *err);

/* These three block. The first recreates state_dir and the directory if `path` no longer resolves
 * to the locked one. It changes only `lock`, and only one thread at a time may call it. */
bool worker_dir_repair(struct worker_dir *self, struct error *err);
bool worker_dir_try_writing(const struct worker_dir *self, struct error *err);
void worker_dir_remove_stale(const struct worker_dir *self);

void worker_dir_close(struct worker_dir *self);
