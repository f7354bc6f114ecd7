#include "worker/snapshot/quota.h"

#include "lib/util/clock.h"
#include "lib/util/token.h"

struct usage {
    struct context *context;
    int64_t bytes;
};

static int64_t limit_of(const struct context *context)
{
    return config_quota(context->services->config, context->subject.tenant).max_bytes;
}

static void call_script(const struct context *context, struct storage_usage_args args,
                        struct storage_usage_reply *reply)
{
    char token[17];
    args.session = context->session_key;
    args.token = token_make(token, sizeof token);
    script_wait(context->services->redis, script_storage_usage_into(&args, reply), NULL);
}

static bool add_item(void *arg, const struct store_item *item, struct error *err)
{
    struct usage *usage = arg;
    usage->bytes += item->size;
    return context_may_continue(usage->context, err);
}

static bool measure(struct usage *usage, struct error *err)
{
    struct context *context = usage->context;
    int64_t began_ms = clock_ms();
    usage->bytes = 0;
    if (!store_list(context->services->store, context->subject.tenant, add_item, usage, err))
        return error_prefix(err, "measuring what the tenant stores");
    call_script(context,
                (struct storage_usage_args){
                    .op = USAGE_SET, .bytes = usage->bytes, .measuring_ms = clock_ms() - began_ms},
                NULL);
    return true;
}

bool quota_allows(struct context *context, int64_t more, struct error *err)
{
    int64_t limit = limit_of(context);
    if (!limit)
        return true;
    AUTO_REPLY struct storage_usage_reply known = {0};
    call_script(context, (struct storage_usage_args){.op = USAGE_GET, .bytes = limit - more},
                &known);
    struct usage usage = {.context = context, .bytes = known.bytes};
    if ((known.must_measure || script_failed(known.verdict)) && !measure(&usage, err))
        return false;
    return usage.bytes <= limit - more ||
           error_set(err, ERROR_QUOTA_EXCEEDED,
                     "the tenant stores %lld bytes and may store %lld (tenant_max_bytes), which "
                     "leaves no room for this: close sessions, delete skills, or wait for blobs "
                     "to expire, then send the job under a new id",
                     (long long)usage.bytes, (long long)limit);
}

bool quota_may_allow(struct context *context, int64_t upper_bound, struct error *err)
{
    return quota_allows(context, upper_bound > limit_of(context) ? upper_bound : 0, err);
}

void quota_count(struct context *context, int64_t bytes)
{
    if (limit_of(context))
        call_script(context, (struct storage_usage_args){.op = USAGE_ADD, .bytes = bytes}, NULL);
}

bool quota_commit(struct context *context, struct blob_dir blob_dir, struct spool *spool,
                  struct digest *id, struct error *err)
{
    *id = spool_digest(spool);
    AUTO_FREE char *key = blob_key(blob_dir, id->text);
    int64_t modified_ms;
    bool counts = limit_of(context) && !store_modified(blob_dir.store, key, &modified_ms, err);
    if (counts && err->code != ERROR_NOT_FOUND)
        return false;
    if ((counts && !quota_allows(context, spool->size, err)) ||
        !store_publish(blob_dir.store, key, spool, err))
        return false;
    if (counts)
        quota_count(context, spool->size);
    return true;
}

bool quota_put(struct context *context, struct blob_dir blob_dir, struct bytes data,
               struct digest *id, struct error *err)
{
    AUTO_SPOOL struct spool spool = {0};
    return blob_begin(blob_dir, &spool, err) && spool_write(&spool, data, err) &&
           quota_commit(context, blob_dir, &spool, id, err);
}
