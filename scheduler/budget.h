/* Counts the unfinished jobs that a scheduler holds: in all, by tenant and by session. */
#pragma once

#include "lib/config/config.h"
#include "lib/util/map.h"
#include "proto/job.h"
#include "scheduler/fair_share.h"

/* Whose a job is: "TENANT" and "TENANT:SESSION". */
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
