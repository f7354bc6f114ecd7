/* Keeps one tenant's or session's backlog from holding up the others in its partition.
 *
 * Once an owner has its fair share of the budget, its further records are *parked*: they stay in
 * Kafka, and the scheduler keeps only the range of offsets in which they lie. The commit does not
 * pass that range. When the owner has room again, a second consumer reads the range, and the
 * owner's records in it are admitted in order.
 *
 * A record is checked against its tenant's range first and its session's second, so a session's
 * range always lies before its tenant's. */
#pragma once

#include "scheduler/internal.h"

struct parking *parking_new(struct scheduler *scheduler);
void parking_free(struct parking *parking); /* after every partition has been dropped */

/* Parks the record that has just been read, unless it may be admitted now. */
bool parking_take(struct parking *parking, const struct incoming *incoming);

/* Call it when the budget may have more room. */
void parking_wake(struct parking *parking);

/* Frees the partition's ranges. */
void parking_drop(struct parking *parking, struct partition *partition);

int64_t parking_count(const struct parking *parking); /* of records */

/* The used fraction of the bounds on its own memory. Reading must pause at 1. */
double parking_load(const struct parking *parking);

/* The tenant whose record was parked last. Meaningful while any is parked. */
const char *parking_latest_tenant(const struct parking *parking);
