#include "gateway/ports/directory.h"

#include <string.h>

#include "gateway/core/fleet.h"
#include "lib/config/fleets.h"
#include "lib/util/clock.h"

#define FRESH_MS 1000
#define MAX_ENTRIES 16384

/* Lookups of ids that are not in the cache, even as stale entries. One that succeeds is free. */
#define MAX_MISSES_PER_SEC 1000
#define MAX_RECHECKS_PER_SEC 1000

struct rate {
    int64_t second;
    int64_t count; /* in that second */
};

struct cached {
    char *id;
    char *tenant;
    char *session;
    char *address;
    int64_t asked_ms;
    struct directory_entry entry;
};

struct directory {
    const struct gateway *gateway;
    struct map by_id; /* oldest first */
    struct rate misses;
    struct rate rechecks;
    int64_t query_counts[MAX_FLEETS]; /* each may keep a request, even if the client has gone */
};

struct lookup {
    struct directory *directory;
    char *id;
    int64_t asked_ms;
    bool counts_as_miss;
    size_t query_count; /* that are unanswered */
    bool is_incomplete;
    bool is_over_limit; /* a fleet has too many queries */
    directory_fn *fn;   /* NULL once it is called */
    void *arg;
    struct watch *timer; /* NULL with a lone fleet */
};

/* A lookup's question to one fleet. */
struct query {
    struct lookup *lookup;
    size_t fleet;
};

struct directory *directory_new(const struct gateway *gateway)
{
    struct directory *directory = mem_alloc(sizeof *directory);
    directory->gateway = gateway;
    return directory;
}

static void evict(struct directory *directory, struct cached *cached)
{
    if (!cached)
        return;
    map_remove(&directory->by_id, cached->id);
    json_object_put(cached->entry.record);
    free(cached->id);
    free(cached->tenant);
    free(cached->session);
    free(cached->address);
    free(cached);
}

void directory_free(struct directory *directory)
{
    if (!directory)
        return;
    MAP_EACH (item, &directory->by_id)
        evict(directory, item.value);
    map_free(&directory->by_id);
    free(directory);
}

const struct directory_entry *directory_cached(struct directory *directory, const char *id)
{
    const struct cached *cached = map_get(&directory->by_id, id);
    return cached && clock_ms() - cached->asked_ms < FRESH_MS ? &cached->entry : NULL;
}

static const struct directory_entry *remember(const struct lookup *lookup,
                                              const struct port_find_reply *reply)
{
    struct directory *directory = lookup->directory;
    if (map_count(&directory->by_id) == MAX_ENTRIES)
        evict(directory, map_first(&directory->by_id).value);
    struct cached *cached = mem_alloc(sizeof *cached);
    *cached = (struct cached){.id = mem_strdup(lookup->id),
                              .tenant = mem_strndup(reply->session, strcspn(reply->session, ":")),
                              .session = mem_strdup(reply->session),
                              .address = mem_strdup(reply->address),
                              .asked_ms = lookup->asked_ms};
    json_object *record = js_parse(bytes_of(reply->exposure));
    cached->entry = (struct directory_entry){.tenant = cached->tenant,
                                             .session = cached->session,
                                             .address = cached->address,
                                             .may_have_sandbox = reply->may_have_sandbox,
                                             .is_paused = reply->is_paused,
                                             .is_suspended = reply->is_suspended,
                                             .record = record,
                                             .exposure = exposure_read(record)};
    map_put(&directory->by_id, cached->id, cached);
    return &cached->entry;
}

static bool is_own_session(const struct fleet *fleet, const char *session)
{
    AUTO_FREE char *tenant = session ? mem_strndup(session, strcspn(session, ":")) : NULL;
    return fleet_of_tenant(fleet->gateway, tenant) == fleet;
}

/* Only the first answer of a lookup reaches its caller. */
static void answer_once(struct lookup *lookup, enum directory_answer answer,
                        const struct directory_entry *entry)
{
    directory_fn *fn = lookup->fn;
    lookup->fn = NULL;
    if (fn)
        fn(lookup->arg, answer, entry);
}

static void answer_found(struct lookup *lookup, const struct port_find_reply *reply)
{
    struct directory *directory = lookup->directory;
    evict(directory, map_get(&directory->by_id, lookup->id));
    directory->misses.count -= lookup->counts_as_miss && directory->misses.count;
    answer_once(lookup, DIRECTORY_FOUND, remember(lookup, reply));
}

static void free_lookup(struct lookup *lookup)
{
    watch_free(lookup->timer);
    free(lookup->id);
    free(lookup);
}

static void end_lookup(struct lookup *lookup)
{
    struct directory *directory = lookup->directory;
    if (lookup->fn && !lookup->is_incomplete)
        evict(directory, map_get(&directory->by_id, lookup->id));
    answer_once(lookup, lookup->is_incomplete ? DIRECTORY_UNAVAILABLE : DIRECTORY_UNKNOWN, NULL);
    free_lookup(lookup);
}

/* A request that waits for a hung fleet holds a connection that other fleets' tenants need. */
static void on_timeout(void *arg)
{
    struct lookup *lookup = arg;
    answer_once(lookup, DIRECTORY_UNAVAILABLE, NULL);
    if (!lookup->query_count)
        free_lookup(lookup);
}

static void on_reply(void *arg, const struct port_find_reply *reply)
{
    AUTO_FREE struct query *query = arg;
    struct lookup *lookup = query->lookup;
    struct directory *directory = lookup->directory;
    directory->query_counts[query->fleet]--;
    if (reply->verdict != SCRIPT_OK)
        lookup->is_incomplete = true;
    else if (lookup->fn &&
             is_own_session(&directory->gateway->fleets[query->fleet], reply->session))
        answer_found(lookup, reply);
    if (!--lookup->query_count)
        end_lookup(lookup);
}

static bool rate_add(struct rate *rate, int64_t max_per_sec)
{
    int64_t second = clock_ms() / 1000;
    if (rate->second != second)
        *rate = (struct rate){second};
    if (rate->count == max_per_sec)
        return false;
    rate->count++;
    return true;
}

bool directory_may_recheck(struct directory *directory)
{
    return rate_add(&directory->rechecks, MAX_RECHECKS_PER_SEC);
}

static void ask(struct lookup *lookup, size_t index)
{
    struct directory *directory = lookup->directory;
    const struct gateway *gateway = directory->gateway;
    const struct fleet *fleet = &gateway->fleets[index];
    bool is_searchable = fleet_is_searchable(fleet);
    if (!is_searchable ||
        directory->query_counts[index] == gateway->config->gateway_max_connections) {
        lookup->is_incomplete = true;
        lookup->is_over_limit = lookup->is_over_limit || is_searchable;
        return;
    }
    struct query *query = mem_alloc(sizeof *query);
    *query = (struct query){lookup, index};
    directory->query_counts[index]++;
    lookup->query_count++;
    script_send(fleet->daemon.redis,
                script_port_find(&(struct port_find_args){.id = lookup->id}, on_reply, query));
}

/* An id belongs to one tenant, so even a stale entry tells which fleet to ask. */
bool directory_fetch(struct directory *directory, const char *id, directory_fn *fn, void *arg)
{
    ASSERT_ON_LOOP();
    const struct gateway *gateway = directory->gateway;
    const struct cached *cached = map_get(&directory->by_id, id);
    if (!cached && !rate_add(&directory->misses, MAX_MISSES_PER_SEC))
        return false;
    struct lookup *lookup = mem_alloc(sizeof *lookup);
    *lookup = (struct lookup){directory, mem_strdup(id), clock_ms(), !cached, .fn = fn, .arg = arg};
    if (gateway->fleet_count > 1) {
        lookup->timer = watch_timer(gateway->loop, on_timeout, lookup);
        watch_after(lookup->timer, FLEET_TIMEOUT_MS);
    }
    for (size_t i = 0; i < gateway->fleet_count; i++)
        if (!cached || fleet_of_tenant(gateway, cached->tenant) == &gateway->fleets[i])
            ask(lookup, i);
    if (!lookup->query_count && lookup->is_over_limit) {
        free_lookup(lookup);
        return false;
    }
    if (!lookup->query_count) /* so there are several fleets, and a timer */
        watch_soon(lookup->timer);
    return true;
}
