#include "service/storage_usage.h"

#include "lib/util/clock.h"
#include "lib/util/token.h"

static void call_script(const struct storage_usage *usage, struct storage_usage_args args,
                        struct storage_usage_reply *reply)
{
    char token[17];
    args.session = usage->session_key;
    args.token = token_make(token, sizeof token);
    script_wait(usage->redis, script_storage_usage_into(&args, reply), NULL);
}

static bool add_item(void *arg, const struct store_item *item, struct error *err)
{
    struct storage_usage *usage = arg;
    usage->bytes += item->size;
    return !usage->may_continue || usage->may_continue(usage->arg, err);
}

bool storage_usage_measure(struct storage_usage *usage, struct error *err)
{
    int64_t began_ms = clock_ms();
    usage->bytes = 0;
    if (!store_list(usage->store, usage->tenant, add_item, usage, err))
        return error_prefix(err, "measuring what the tenant stores");
    call_script(usage,
                (struct storage_usage_args){
                    .op = USAGE_SET, .bytes = usage->bytes, .measuring_ms = clock_ms() - began_ms},
                NULL);
    return true;
}

bool storage_usage_read(struct storage_usage *usage, int64_t max_bytes, struct error *err)
{
    AUTO_REPLY struct storage_usage_reply known = {0};
    call_script(usage, (struct storage_usage_args){.op = USAGE_GET, .bytes = max_bytes}, &known);
    usage->bytes = known.bytes;
    return !(known.must_measure || script_failed(known.verdict)) ||
           storage_usage_measure(usage, err);
}

void storage_usage_add(const struct storage_usage *usage, int64_t bytes)
{
    call_script(usage, (struct storage_usage_args){.op = USAGE_ADD, .bytes = bytes}, NULL);
}
