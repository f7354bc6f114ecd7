/* A worker's membership of the fleet: its heartbeats, its lease, and Redis recovery. */
#pragma once

#include "service/daemon.h"
#include "worker/daemon/intake.h"
#include "worker/daemon/reindexer.h"

struct membership;

/* Starts the heartbeats. `on_drain` is called if an operator asks for a drain. */
struct membership *membership_new(struct daemon *daemon, struct intake *intake,
                                  struct warm_pool *warm_pool, struct reindexer *reindexer,
                                  loop_fn *on_drain, void *arg);
void membership_heartbeat_soon(struct membership *membership);

/* Drops every session, and never joins again. */
void membership_resign(struct membership *membership);

/* Stops the heartbeats, and hands to others whatever Redis still has as this worker's. */
void membership_end(struct membership *membership, worker_leave_reply_fn *fn, void *arg);
void membership_free(struct membership *membership);
