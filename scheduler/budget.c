#include "scheduler/budget.h"

#include <string.h>

struct account {
    struct usage usage;
    char key[];
};

struct owner owner_of(const struct envelope *envelope)
{
    const char *session = envelope->session ? envelope->session : "";
    return (struct owner){{
        [SHARE_TENANT] = mem_strdup(envelope->tenant),
        [SHARE_SESSION] = mem_printf("%s:%s", envelope->tenant, session),
    }};
}

void owner_free(struct owner *owner)
{
    for (size_t level = 0; level < SHARE_LEVELS; level++)
        mem_set(&owner->keys[level], NULL);
}

static struct account *get_or_add_account(struct budget *budget, const char *key)
{
    struct account *account = map_get(&budget->by_owner, key);
    if (account)
        return account;
    size_t size = strlen(key) + 1;
    account = mem_alloc(sizeof *account + size);
    memcpy(account->key, key, size);
    map_put(&budget->by_owner, account->key, account);
    return account;
}

static void adjust(struct budget *budget, const struct owner *owner, int64_t jobs, int64_t bytes)
{
    budget->total.jobs += jobs;
    budget->total.bytes += bytes;
    for (size_t level = 0; level < SHARE_LEVELS; level++) {
        struct account *account = get_or_add_account(budget, owner->keys[level]);
        account->usage.jobs += jobs;
        account->usage.bytes += bytes;
        if (!account->usage.jobs) {
            map_remove(&budget->by_owner, account->key);
            free(account);
        }
    }
}

void budget_add(struct budget *budget, const struct owner *owner, size_t bytes)
{
    adjust(budget, owner, 1, (int64_t)bytes);
}

void budget_remove(struct budget *budget, const struct owner *owner, size_t bytes)
{
    adjust(budget, owner, -1, -(int64_t)bytes);
}

static double fraction(const struct config *config, struct usage usage)
{
    return MAX((double)usage.jobs / (double)config->max_pending_jobs,
               (double)usage.bytes / (double)config->max_pending_bytes);
}

double budget_used(const struct budget *budget)
{
    return fraction(budget->config, budget->total);
}

double budget_used_by(const struct budget *budget, const char *key)
{
    const struct account *account = map_get(&budget->by_owner, key);
    return account ? fraction(budget->config, account->usage) : 0;
}

/* Sessions are limited first, so that a few stuck ones do not use up their tenant's share. With the
 * default settings, one session can still reach session_max_jobs and session_max_bytes. */
static const struct {
    double from_total;
    double of_free;
} limits[SHARE_LEVELS] = {
    [SHARE_TENANT] = {.from_total = 0.5, .of_free = 1.0 / 8},
    [SHARE_SESSION] = {.from_total = 0.25, .of_free = 1.0 / 256},
};

bool fair_share_allows(enum share_level level, double own, double total)
{
    return own == 0 || total < limits[level].from_total ||
           own < (1 - total) * limits[level].of_free;
}

bool fair_share_allows_refill(enum share_level level, double own, double total)
{
    return fair_share_allows(level, 2 * own, 1.1 * total);
}
