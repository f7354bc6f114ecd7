/* A parked record may repeat a job that Redis remembers. This keeps such a job from expiring before
 * the record is admitted, when it would run a second time. */
#pragma once

#include "scheduler/internal.h"

struct holds *holds_new(struct scheduler *scheduler);
void holds_add(struct holds *holds, const struct incoming *incoming);

/* The used fraction of the bound on what Redis has not taken yet. */
double holds_load(const struct holds *holds);
void holds_free(struct holds *holds); /* after the connection to Redis */
