#include <string.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "scheduler/incidents.h"

#define RECENT_MS 60000

/* The positions of the replies in the first batch. */
enum {
    META,
    STATS,
    WORKERS,
    SCHEDULERS,
    GATEWAYS,
    KNOWN,
    WAITING,
    ORPHANED,
    SUSPENDED,
    EXPIRY,
    TIME_LEFT
};

static json_object *read_indexes(struct reader *reader, struct error *err)
{
    reader_add(reader, "HGETALL", KEY_META, "", NULL);
    reader_add(reader, "HGETALL", KEY_STATS, "", NULL);
    reader_add(reader, "ZRANGE", KEY_WORKERS, "", WORDS("0", "-1", "WITHSCORES"));
    reader_add(reader, "ZRANGE", KEY_SCHEDULERS, "", WORDS("0", "-1", "WITHSCORES"));
    reader_add(reader, "ZRANGE", KEY_GATEWAYS, "", WORDS("0", "-1", "WITHSCORES"));
    reader_add(reader, "ZCARD", KEY_SESSIONS, "", NULL);
    reader_add(reader, "SMEMBERS", KEY_WAITING_LISTS, "", NULL);
    reader_add(reader, "SMEMBERS", KEY_ORPHAN_REACHES, "", NULL);
    reader_add(reader, "SMEMBERS", KEY_SUSPENDED, "", NULL);
    reader_add(reader, "PEXPIRETIME", KEY_HISTORY, "", NULL);
    reader_add(reader, "PTTL", KEY_HISTORY, "", NULL);
    return reader_run(reader, err);
}

/* Leases are on Redis's clock. TIME is not among the commands of +@read, but a key's expiry time
 * minus its TTL gives the same value. */
static int64_t redis_now_ms(const json_object *indexes)
{
    int64_t expiry = reply_number_at(indexes, EXPIRY);
    int64_t left = reply_number_at(indexes, TIME_LEFT);
    return expiry > 0 && left > 0 ? expiry - left : clock_wall_ms();
}

static int compare_ids(const void *a, const void *b)
{
    return strverscmp(js_str_or(*(json_object *const *)a, "id", ""),
                      js_str_or(*(json_object *const *)b, "id", ""));
}

static bool read_daemons(struct reader *reader, const char *key, const json_object *leases,
                         int64_t now_ms, json_object *daemons, struct error *err)
{
    static const char *const numbers[] = {"pid",
                                          "capacity",
                                          "sessions",
                                          "running",
                                          "warm",
                                          "unsaved_ms",
                                          "lag",
                                          "paused",
                                          "queued",
                                          "oldest_queued_ms",
                                          "parked",
                                          "millicpus",
                                          "memory_mb",
                                          "max_millicpus",
                                          "max_memory_mb",
                                          "used_millicpus",
                                          "used_memory_mb",
                                          "connections",
                                          "requests",
                                          NULL};
    static const char *const internal[] = {
        "boot",   "connection", "beat",         "steady_since",   "created",      "batch",
        "behind", "weights",    "reserved_for", "reserved_until", "keys_revision"};
    for (size_t i = 0; i < js_len(leases); i += 2)
        reader_add(reader, "HGETALL", key, js_str_at(leases, i), NULL);
    AUTO_JS json_object *hashes = reader_run(reader, err);
    for (size_t i = 0; i < js_len(hashes); i++) {
        if (!js_len(js_at(hashes, i))) /* the daemon has just exited */
            continue;
        json_object *daemon = reply_to_object(js_at(hashes, i), numbers);
        int64_t lease_ms = reply_number_at(leases, 2 * i + 1) - now_ms;
        for (size_t j = 0; j < COUNT_OF(internal); j++)
            js_remove(daemon, internal[j]);
        js_set_str(daemon, "id", js_str_at(leases, 2 * i));
        js_set_int(daemon, "lease_ms", lease_ms);
        js_set_bool(daemon, "alive", lease_ms > 0);
        json_object_array_add(daemons, daemon);
    }
    json_object_array_sort(daemons, compare_ids);
    return hashes;
}

/* Counts the sessions in each queue whose score is at most `max`. The sum goes into `counts` under
 * `name`; or without one, under each queue's profile. */
static bool count_queues(struct reader *reader, const char *key, const json_object *queues,
                         const char *max, json_object *counts, const char *name, struct error *err)
{
    for (size_t i = 0; i < js_len(queues); i++)
        reader_add(reader, "ZCOUNT", key, js_str_at(queues, i), WORDS("-inf", max));
    AUTO_JS json_object *replies = reader_run(reader, err);
    for (size_t i = 0; i < js_len(replies); i++) {
        const char *queue = js_str_at(queues, i);
        AUTO_FREE char *sum = name ? mem_strdup(name) : mem_strndup(queue, strcspn(queue, ":"));
        js_set_int(counts, sum, js_int(counts, sum, 0) + reply_number_at(replies, i));
    }
    return replies;
}

static bool count_sessions(struct reader *reader, const json_object *indexes, int64_t now_ms,
                           json_object *counts, json_object *stuck, struct error *err)
{
    AUTO_FREE char *stuck_before = mem_printf("%lld", (long long)now_ms - STUCK_MS);
    json_object *waiting = js_at(indexes, WAITING);
    js_set_int(counts, "known", reply_number_at(indexes, KNOWN));
    js_set_int(counts, "waiting", 0);
    js_set_int(counts, "orphaned", 0);
    return count_queues(reader, KEY_WAITING, waiting, "+inf", counts, "waiting", err) &&
           count_queues(reader, KEY_WAITING, waiting, stuck_before, stuck, NULL, err) &&
           count_queues(reader, KEY_ORPHANS, js_at(indexes, ORPHANED), "+inf", counts, "orphaned",
                        err);
}

/* Adds the sum of a field over the live daemons to `jobs`, or with `is_max` its maximum. */
static void aggregate(json_object *jobs, const json_object *daemons, const char *field, bool is_max)
{
    int64_t total = 0;
    for (size_t i = 0; i < js_len(daemons); i++) {
        json_object *daemon = js_at(daemons, i);
        int64_t value = js_bool(daemon, "alive") ? js_int(daemon, field, 0) : 0;
        total = is_max ? MAX(total, value) : total + value;
    }
    js_set_int(jobs, field, total);
}

/* What the counters have gained since the first sample of the last minute. */
static bool read_recent(struct reader *reader, json_object *status, struct error *err)
{
    int64_t now_ms = js_int(status, "now_ms", 0);
    AUTO_JS json_object *samples = view_history(reader, now_ms - RECENT_MS, err);
    json_object *first = js_at(samples, 0);
    json_object *recent = json_object_new_object();
    js_set_int(recent, "span_ms", now_ms - js_int(first, "at_ms", now_ms));
    JS_EACH (counter, js_get(status, "stats")) {
        int64_t count = json_object_get_int64(counter.value);
        js_set_int(recent, counter.key, MAX(count - js_int(first, counter.key, count), 0));
    }
    js_set(status, "recent", recent);
    return samples;
}

static bool read_incidents(struct reader *reader, json_object *status, struct error *err)
{
    for (size_t kind = 0; kind < INCIDENT_KINDS; kind++)
        reader_add(reader, "GET", KEY_INCIDENT, incident_types[kind].name, NULL);
    AUTO_JS json_object *messages = reader_run(reader, err);
    json_object *incidents = js_array(status, "incidents");
    for (size_t kind = 0; kind < js_len(messages); kind++) {
        if (!*js_str_at(messages, kind))
            continue;
        json_object *incident = js_push_object(incidents);
        js_set_str(incident, "kind", incident_types[kind].name);
        js_set_str(incident, "where", incident_types[kind].stage);
        js_set_str(incident, "message", js_str_at(messages, kind));
    }
    return messages;
}

json_object *view_status(struct reader *reader, struct error *err)
{
    AUTO_JS json_object *indexes = read_indexes(reader, err);
    if (!indexes)
        return NULL;
    int64_t now_ms = redis_now_ms(indexes);
    AUTO_JS json_object *meta = reply_to_object(js_at(indexes, META), WORDS("layout"));
    AUTO_JS json_object *status = json_object_new_object();
    AUTO_JS json_object *stuck = json_object_new_object();
    js_copy_member(status, meta, "layout");
    js_copy_member(status, meta, "epoch");
    js_set_int(status, "now_ms", now_ms);
    js_set_bool(status, "recovering", text_equal(js_str(meta, "recovery"), "on"));
    js_set_bool(status, "reindexing", !text_equal(js_str(meta, "indexed"), js_str(meta, "epoch")));
    js_set(status, "sessions", json_object_new_object());
    js_set(status, "stats", reply_to_object(js_at(indexes, STATS), NULL));
    js_set(status, "suspended", json_object_get(js_at(indexes, SUSPENDED)));
    if (!read_daemons(reader, KEY_GATEWAY, js_at(indexes, GATEWAYS), now_ms,
                      js_array(status, "gateways"), err) ||
        !read_daemons(reader, KEY_SCHEDULER, js_at(indexes, SCHEDULERS), now_ms,
                      js_array(status, "schedulers"), err) ||
        !read_daemons(reader, KEY_WORKER, js_at(indexes, WORKERS), now_ms,
                      js_array(status, "workers"), err) ||
        !count_sessions(reader, indexes, now_ms, js_get(status, "sessions"), stuck, err) ||
        !read_recent(reader, status, err) || !read_incidents(reader, status, err))
        return NULL;
    json_object *jobs = json_object_new_object();
    aggregate(jobs, js_get(status, "schedulers"), "lag", false);
    aggregate(jobs, js_get(status, "schedulers"), "queued", false);
    aggregate(jobs, js_get(status, "schedulers"), "oldest_queued_ms", true);
    aggregate(jobs, js_get(status, "workers"), "running", false);
    js_set(status, "jobs", jobs);
    view_assess_health(status, stuck);
    return STEAL(status);
}
