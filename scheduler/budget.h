/* Counts the unfinished jobs that a scheduler holds: in total, by tenant and by session.
 *
 * While most of the budget is free, a tenant or session may use any amount. After that, its fair
 * share is a fraction of what is still free, so some is always left for one that has no jobs. */
#pragma once

#include "lib/config/config.h"
#include "lib/util/map.h"
#include "proto/job.h"

enum share_level { SHARE_TENANT, SHARE_SESSION, SHARE_LEVELS };

/* The keys of the accounts that a job is charged to: "TENANT" and "TENANT:SESSION". */
struct owner {
    char *keys[SHARE_LEVELS];
};

struct owner owner_of(const struct envelope *envelope);
void owner_free(struct owner *owner);

struct usage {
    int64_t jobs;
    int64_t bytes;
};

struct budget {
    const struct config *config;
    struct usage total;
    struct map by_owner;
};

void budget_add(struct budget *budget, const struct owner *owner, size_t bytes);
void budget_remove(struct budget *budget, const struct owner *owner, size_t bytes);

/* The used fraction of max_pending_jobs or max_pending_bytes, whichever is higher. */
double budget_used(const struct budget *budget);
double budget_used_by(const struct budget *budget, const char *key);

/* Whether the tenant or session may add a job. `own` and `total` are fractions of the budget. */
bool fair_share_allows(enum share_level level, double own, double total);

/* Whether it may add enough to be worth reading Kafka again for. */
bool fair_share_allows_refill(enum share_level level, double own, double total);
