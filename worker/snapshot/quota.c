#include "worker/snapshot/quota.h"

#include "lib/util/clock.h"
#include "lib/util/token.h"

struct usage {
    struct work *work;
    int64_t bytes;
    bool must_measure;
};

static int64_t limit_of(const struct work *work)
{
    return config_quota(work->worker->config, work->session->tenant).max_bytes;
}

static struct command script_for(const struct work *work, const char *verb, int64_t number)
{
    struct command command = redis_script(work->worker->daemon.redis, SCRIPT_STORED);
    char token[17];
    command_add_text(&command, work->session->key);
    command_add_text(&command, token_make(token, sizeof token));
    command_add_int_field(&command, verb, number);
    return command;
}

static void on_usage(void *arg, const redisReply *reply)
{
    struct usage *usage = arg;
    usage->bytes = reply_int(reply_at(reply, 0));
    usage->must_measure = reply_failed(reply) || reply_int(reply_at(reply, 1));
}

static bool add_item(void *arg, const struct store_item *item, struct error *err)
{
    struct usage *usage = arg;
    usage->bytes += item->size;
    return work_may_continue(usage->work, err);
}

static bool measure(struct usage *usage, struct error *err)
{
    struct work *work = usage->work;
    int64_t began_ms = clock_ms();
    usage->bytes = 0;
    if (!store_list(work->worker->store, work->session->tenant, add_item, usage, err))
        return error_prefix(err, "measuring what the tenant stores");
    struct command command = script_for(work, "set", usage->bytes);
    command_add_int(&command, clock_ms() - began_ms);
    redis_await(work->worker->daemon.redis, &command, NULL, NULL);
    return true;
}

bool quota_allows(struct work *work, int64_t more, struct error *err)
{
    int64_t limit = limit_of(work);
    if (!limit)
        return true;
    struct usage usage = {work};
    struct command command = script_for(work, "get", limit - more);
    redis_await(work->worker->daemon.redis, &command, on_usage, &usage);
    if (usage.must_measure && !measure(&usage, err))
        return false;
    return usage.bytes <= limit - more ||
           error_set(err, ERROR_QUOTA_EXCEEDED,
                     "the tenant stores %lld bytes and may store %lld (tenant_max_bytes), which "
                     "leaves no room for this: close sessions, delete skills, or wait for blobs "
                     "to expire, then send the job under a new id",
                     (long long)usage.bytes, (long long)limit);
}

bool quota_may_allow(struct work *work, int64_t at_most, struct error *err)
{
    return quota_allows(work, at_most > limit_of(work) ? at_most : 0, err);
}

void quota_count(struct work *work, int64_t bytes)
{
    if (!limit_of(work))
        return;
    struct command command = script_for(work, "add", bytes);
    redis_await(work->worker->daemon.redis, &command, NULL, NULL);
}

bool quota_commit(struct work *work, struct shelf shelf, struct spool *spool, struct digest *id,
                  struct error *err)
{
    *id = spool_digest(spool);
    AUTO_FREE char *key = blob_key(shelf, id->text);
    int64_t modified_ms;
    bool counts = limit_of(work) && !store_modified(shelf.store, key, &modified_ms, err);
    if (counts && err->code != ERROR_NOT_FOUND)
        return false;
    if ((counts && !quota_allows(work, spool->size, err)) ||
        !store_publish(shelf.store, key, spool, err))
        return false;
    if (counts)
        quota_count(work, spool->size);
    return true;
}

bool quota_put(struct work *work, struct shelf shelf, struct bytes data, struct digest *id,
               struct error *err)
{
    AUTO_SPOOL struct spool spool = {0};
    return blob_begin(shelf, &spool, err) && spool_write(&spool, data, err) &&
           quota_commit(work, shelf, &spool, id, err);
}
