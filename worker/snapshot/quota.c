#include "worker/snapshot/quota.h"

#include "lib/util/clock.h"
#include "lib/util/token.h"
#include "service/storage_usage.h"
#include "worker/snapshot/gc/gc.h"

#define CLAIM_MS 60000    /* renewed while the collection runs */
#define MAX_WAIT_MS 30000 /* for another job's collection */
#define POLL_MS 100

/* Collections that do not make room take at most a tenth of the time. */
#define MIN_PAUSE_MS 1000
#define PAUSE_FACTOR 10

static int64_t limit_of(const struct context *context)
{
    return config_quota(context->services->config, context->subject.tenant).max_bytes;
}

static bool may_continue(void *context, struct error *err)
{
    return context_may_continue(context, err);
}

static struct storage_usage usage_of(struct context *context)
{
    return (struct storage_usage){.redis = context->services->redis,
                                  .store = context->services->store,
                                  .tenant = context->subject.tenant,
                                  .session_key = context->session_key,
                                  .may_continue = may_continue,
                                  .arg = context};
}

/* A job's right to collect its tenant's garbage. */
struct claim {
    struct context *context;
    char token[17];
    int64_t renew_at_ms;
};

static enum script_verdict call_claim(const struct claim *claim, enum claim_op op, int64_t ms)
{
    struct gc_claim_args args = {
        .tenant = claim->context->subject.tenant, .op = op, .token = claim->token, .ms = ms};
    AUTO_REPLY struct gc_claim_reply reply = {0};
    script_wait(claim->context->services->redis, script_gc_claim_into(&args, &reply), NULL);
    return reply.verdict;
}

static bool keep_claim(void *arg, struct error *err)
{
    struct claim *claim = arg;
    claim->context->progress_ms = clock_ms();
    if (clock_ms() >= claim->renew_at_ms) {
        claim->renew_at_ms = clock_ms() + CLAIM_MS / 3;
        call_claim(claim, CLAIM_TAKE, CLAIM_MS);
    }
    return context_may_continue(claim->context, err);
}

/* Waits while another job has it. False during a pause. */
static bool take_claim(struct claim *claim)
{
    int64_t deadline_ms = clock_ms() + MAX_WAIT_MS;
    struct error ignored;
    enum script_verdict verdict;
    while ((verdict = call_claim(claim, CLAIM_TAKE, CLAIM_MS)) == SCRIPT_BUSY &&
           clock_ms() < deadline_ms && context_may_continue(claim->context, &ignored))
        clock_sleep_ms(POLL_MS);
    claim->renew_at_ms = clock_ms() + CLAIM_MS / 3;
    return verdict == SCRIPT_OK;
}

/* Collects the tenant's garbage and then its oldest history, and measures again. It does nothing
 * during the pause after an attempt that failed. */
static bool make_room(struct context *context, struct storage_usage *usage, int64_t more,
                      struct error *err)
{
    const struct services *services = context->services;
    struct claim claim = {.context = context};
    token_make(claim.token, sizeof claim.token);
    if (!take_claim(&claim))
        return context_may_continue(context, err);

    int64_t began_ms = clock_ms();
    struct gc gc = {.config = services->config,
                    .store = services->store,
                    .redis = services->redis,
                    .tenant = context->subject.tenant,
                    .snapshots_only = services->config->gc_interval_sec == 0,
                    .room_bytes = more,
                    .may_continue = keep_claim,
                    .arg = &claim};
    if (!gc_run(&gc, err) && err->code != ERROR_CANCELLED)
        log_warning("making room in the quota of tenant %s: %s", gc.tenant, err->message);
    bool is_measured = storage_usage_measure(usage, err);
    bool is_in_vain = is_measured && usage->bytes > limit_of(context) - more;
    int64_t pause_ms = MAX(MIN_PAUSE_MS, PAUSE_FACTOR * (clock_ms() - began_ms));
    call_claim(&claim, CLAIM_RELEASE, is_in_vain ? pause_ms : 0);
    return is_measured;
}

void quota_note_garbage(struct context *context)
{
    if (limit_of(context))
        call_claim(&(struct claim){.context = context}, CLAIM_RESET, 0);
}

bool quota_allows(struct context *context, int64_t more, struct error *err)
{
    int64_t limit = limit_of(context);
    if (!limit)
        return true;
    struct storage_usage usage = usage_of(context);
    if (!storage_usage_read(&usage, limit - more, err))
        return false;
    if (usage.bytes > limit - more && more <= limit && !make_room(context, &usage, more, err))
        return false;
    return usage.bytes <= limit - more ||
           error_set(err, ERROR_QUOTA_EXCEEDED,
                     "the tenant stores %lld bytes and may store %lld (tenant_max_bytes), which "
                     "leaves no room for this: close sessions, delete snapshots or skills, or "
                     "wait for blobs to expire, then send the job under a new id",
                     (long long)usage.bytes, (long long)limit);
}

bool quota_may_allow(struct context *context, int64_t upper_bound, struct error *err)
{
    return quota_allows(context, upper_bound > limit_of(context) ? upper_bound : 0, err);
}

void quota_count(struct context *context, int64_t bytes)
{
    struct storage_usage usage = usage_of(context);
    if (limit_of(context))
        storage_usage_add(&usage, bytes);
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
