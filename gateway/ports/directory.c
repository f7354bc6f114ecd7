#include "gateway/ports/directory.h"

#include <string.h>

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
    struct daemon *daemon;
    struct map by_id; /* oldest first */
    struct rate misses;
    struct rate rechecks;
    int64_t lookup_count; /* each keeps its request, even if the client has gone */
};

struct lookup {
    struct directory *directory;
    char *id;
    int64_t asked_ms;
    bool counts_as_miss;
    directory_fn *fn;
    void *arg;
};

struct directory *directory_new(struct daemon *daemon)
{
    struct directory *directory = mem_alloc(sizeof *directory);
    directory->daemon = daemon;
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

static void on_reply(void *arg, const struct port_find_reply *reply)
{
    AUTO_FREE struct lookup *lookup = arg;
    AUTO_FREE char *id = lookup->id;
    struct directory *directory = lookup->directory;
    directory->lookup_count--;
    if (reply->verdict != SCRIPT_OK) {
        lookup->fn(lookup->arg, DIRECTORY_UNAVAILABLE, NULL);
        return;
    }
    evict(directory, map_get(&directory->by_id, id));
    if (!reply->session) {
        lookup->fn(lookup->arg, DIRECTORY_UNKNOWN, NULL);
        return;
    }
    directory->misses.count -= lookup->counts_as_miss && directory->misses.count;
    lookup->fn(lookup->arg, DIRECTORY_FOUND, remember(lookup, reply));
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

bool directory_fetch(struct directory *directory, const char *id, directory_fn *fn, void *arg)
{
    ASSERT_ON_LOOP();
    bool is_new = !map_get(&directory->by_id, id);
    if (directory->lookup_count == directory->daemon->config->gateway_max_connections ||
        (is_new && !rate_add(&directory->misses, MAX_MISSES_PER_SEC)))
        return false;
    directory->lookup_count++;
    struct lookup *lookup = mem_alloc(sizeof *lookup);
    *lookup = (struct lookup){directory, mem_strdup(id), clock_ms(), is_new, fn, arg};
    script_send(directory->daemon->redis,
                script_port_find(&(struct port_find_args){.id = id}, on_reply, lookup));
    return true;
}
