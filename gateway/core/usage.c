#include "gateway/core/usage.h"

#include "lib/util/clock.h"

#define BURST_SEC 5

static struct usage *find_or_add(struct usages *all, struct map *map, const char *tenant,
                                 int64_t eighths)
{
    struct usage *usage = map_get(map, tenant);
    if (usage)
        return usage;
    usage = mem_alloc(sizeof *usage);
    *usage = (struct usage){.all = all,
                            .tenant = mem_strdup(tenant),
                            .eighths = eighths,
                            .tokens = NO_LIMIT,
                            .refilled_us = clock_us()};
    map_put(map, usage->tenant, usage);
    return usage;
}

struct usage *usage_of(struct usages *all, const char *tenant)
{
    return find_or_add(all, &all->by_tenant, tenant, 6);
}

struct usage *usage_of_ports(struct usages *all, const char *tenant)
{
    return find_or_add(all, &all->by_tenant_ports, tenant, 1);
}

static void free_all(struct map *map)
{
    MAP_EACH (item, map) {
        struct usage *usage = item.value;
        map_remove(map, usage->tenant);
        free(usage->tenant);
        free(usage);
    }
    map_free(map);
}

void usages_free(struct usages *all)
{
    free_all(&all->by_tenant);
    free_all(&all->by_tenant_ports);
}

static bool take_token(struct usage *usage)
{
    double rate = usage->all->config->gateway_rate;
    int64_t now_us = clock_us();
    usage->tokens += rate * (double)(now_us - usage->refilled_us) / 1e6;
    usage->tokens = MIN(usage->tokens, MAX(rate * BURST_SEC, 1));
    usage->refilled_us = now_us;
    if (rate > 0 && usage->tokens < 1)
        return false;
    usage->tokens = MAX(usage->tokens - 1, 0);
    return true;
}

const char *usage_add_request(struct usage *usage)
{
    if (usage->requests >= usage->all->max_connections * usage->eighths / 8)
        return "the tenant has too many open requests (gateway_max_connections)";
    if (!take_token(usage))
        return "the tenant sends requests too fast (gateway_rate)";
    usage->requests++;
    return NULL;
}

void usage_remove_request(struct usage *usage)
{
    usage->requests--;
}

/* One that holds nothing may exceed its share, so that no body is too large for ever. */
bool usage_has_room(const struct usage *usage, int64_t more_bytes)
{
    int64_t budget = usage->all->config->gateway_buffer_bytes;
    if (!usage->bytes)
        return usage->all->bytes < budget;
    return usage->bytes + more_bytes <= budget * usage->eighths / 8 &&
           usage->all->bytes + more_bytes <= budget;
}

void usage_add_bytes(struct usage *usage, int64_t change)
{
    usage->bytes += change;
    usage->all->bytes += change;
}
