/* A worker's place in the fleet: its lease, and what it tells a Redis that has lost its data. */
#pragma once

#include "worker/session/private.h"

struct membership;

/* Begins to beat. `on_drain` is told if an operator asks for that. */
struct membership *membership_new(struct worker *worker, loop_fn *on_drain, void *arg);
void membership_beat_soon(struct membership *membership);

/* Drops every session, and joins no more. */
void membership_resign(struct membership *membership);

/* Stops beating, and hands to others whatever Redis still has as this worker's. */
void membership_end(struct membership *membership, redis_fn *fn, void *arg);
void membership_free(struct membership *membership);
