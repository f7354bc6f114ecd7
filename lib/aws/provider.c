/* Caches the source's key, and renews it. */

#include "lib/aws/private.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/stoppable.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

#define MIN_INTERVAL_MS 1000LL
#define MAX_RETRY_MS 60000LL
#define MAX_INTERVAL_MS (3600 * 1000LL)
#define UNKNOWN_LIFE_MS (600 * 1000LL)

struct aws_provider {
    struct aws_source source;

    pthread_mutex_t fetch_lock; /* held during a fetch, and taken before `lock`; it guards these */
    int64_t fetched_ms;         /* when the last fetch ended; monotonic */
    int64_t failures;           /* in a row */
    struct error failure;       /* the last of those */
    bool was_refused;           /* a server has refused `key` */
    struct stoppable renewer;
    bool has_renewer;

    pthread_mutex_t lock;       /* writing these takes both locks, and reading them either */
    struct aws_credentials key; /* empty before the first fetch */
    int64_t due_ms;             /* of the next fetch; monotonic */
};

int64_t aws_renewal_delay_ms(int64_t left_ms, int64_t failures)
{
    int64_t delay_ms = MIN(left_ms / 2, MAX_INTERVAL_MS);
    int64_t backoff_ms = MIN(MIN_INTERVAL_MS << MIN(failures, 10), MAX_RETRY_MS);
    if (left_ms <= 0) /* whoever needs a key now fetches it */
        return failures ? backoff_ms : MAX_RETRY_MS;
    return MAX(failures ? MIN(delay_ms, backoff_ms) : delay_ms, MIN_INTERVAL_MS);
}

static bool has_expired(const struct aws_credentials *key)
{
    return key->expires_ms && key->expires_ms <= clock_wall_ms();
}

/* Key files may be replaced one by one. Until each has changed they may hold parts of two keys. */
static bool is_partly_changed(const struct aws_provider *provider,
                              const struct aws_credentials *next)
{
    char *const *files = provider->source.key_files;
    return (files[AWS_KEY_ID] && text_equal(provider->key.key_id, next->key_id)) ||
           (files[AWS_SECRET] && text_equal(provider->key.secret, next->secret)) ||
           (files[AWS_TOKEN] && text_equal(provider->key.token, next->token));
}

static void log_outcome(const struct aws_provider *provider, bool has_fetched, bool is_new)
{
    const char *name = provider->source.name;
    if (!has_fetched && provider->key.key_id && provider->failures == 1 &&
        !provider->source.is_closing)
        log_warning("cannot renew the AWS key from %s, and will keep trying: %s", name,
                    provider->failure.message);
    else if (has_fetched && provider->key.key_id &&
             (provider->failures || (is_new && !provider->source.url)))
        log_info("renewed the AWS key from %s", name);
    else if (is_new)
        log_debug("got an AWS key from %s", name);
}

/* Needs fetch_lock. */
static void fetch_key(struct aws_provider *provider)
{
    AUTO_AWS_CREDENTIALS struct aws_credentials next = {0};
    bool has_fetched = provider->source.fetch(&provider->source, &next, &provider->failure);
    bool is_adopted = has_fetched && (provider->was_refused || !is_partly_changed(provider, &next));
    bool is_new = is_adopted && !aws_credentials_equal(&provider->key, &next);
    if (!has_fetched)
        provider->failures++;
    log_outcome(provider, has_fetched, is_new);
    if (has_fetched)
        provider->failures = 0;
    if (is_new)
        provider->was_refused = false;
    provider->fetched_ms = clock_ms();

    pthread_mutex_lock(&provider->lock);
    if (is_adopted)
        aws_credentials_copy(&provider->key, &next);
    int64_t expires_ms = provider->key.expires_ms;
    int64_t left_ms = expires_ms ? expires_ms - clock_wall_ms() : UNKNOWN_LIFE_MS;
    provider->due_ms = provider->fetched_ms +
                       (provider->source.url ? aws_renewal_delay_ms(left_ms, provider->failures)
                                             : MIN_INTERVAL_MS);
    pthread_mutex_unlock(&provider->lock);
}

static int64_t until_due_ms(struct aws_provider *provider)
{
    pthread_mutex_lock(&provider->lock);
    int64_t wait_ms = provider->due_ms - clock_ms();
    pthread_mutex_unlock(&provider->lock);
    return wait_ms;
}

static void *renew_until_stopped(void *arg)
{
    struct aws_provider *provider = arg;
    /* Another thread's fetch may bring the time forward, so no sleep is long. */
    for (int64_t wait_ms = 0; stoppable_sleep(&provider->renewer, MIN(wait_ms, MIN_INTERVAL_MS));) {
        pthread_mutex_lock(&provider->fetch_lock);
        if (until_due_ms(provider) <= 0)
            fetch_key(provider);
        pthread_mutex_unlock(&provider->fetch_lock);
        wait_ms = until_due_ms(provider);
        wait_ms = MAX(wait_ms, 1);
    }
    return NULL;
}

/* Needs fetch_lock. Threads that have waited for one fetch share its outcome. */
static bool has_just_fetched(const struct aws_provider *provider)
{
    return provider->fetched_ms && clock_ms() - provider->fetched_ms < MIN_INTERVAL_MS;
}

/* Needs fetch_lock. */
static bool report_failure(const struct aws_provider *provider, struct error *err)
{
    char time[TIMESTAMP_SIZE];
    *err = provider->failure;
    if (!provider->key.key_id && provider->source.is_guess)
        err->code = ERROR_SYSTEM; /* most likely this is not EC2 */
    if (has_expired(&provider->key))
        return error_prefix(err, "the AWS key from %s expired at %s, and cannot be renewed",
                            provider->source.name,
                            timestamp_format(time, provider->key.expires_ms));
    return error_prefix(err, "getting an AWS key from %s", provider->source.name);
}

static bool copy_if_usable(struct aws_provider *provider, struct aws_credentials *out)
{
    pthread_mutex_lock(&provider->lock);
    aws_credentials_copy(out, &provider->key);
    pthread_mutex_unlock(&provider->lock);
    return out->key_id && !has_expired(out);
}

bool aws_provider_get(struct aws_provider *provider, struct aws_credentials *out, struct error *err)
{
    if (copy_if_usable(provider, out))
        return true;
    pthread_mutex_lock(&provider->fetch_lock);
    if (!copy_if_usable(provider, out) && !has_just_fetched(provider))
        fetch_key(provider);
    /* If the source itself gives an expired key, the server decides: in an outage of its own, EC2
     * extends keys without changing their expiry. */
    bool has_key =
        copy_if_usable(provider, out) || !provider->failures || report_failure(provider, err);
    /* Without the thread, a key is still replaced when it expires or is refused. */
    if (has_key && !provider->has_renewer)
        provider->has_renewer = stoppable_start(&provider->renewer, renew_until_stopped, provider);
    pthread_mutex_unlock(&provider->fetch_lock);
    return has_key;
}

bool aws_provider_replace(struct aws_provider *provider, const struct aws_credentials *refused,
                          struct error *err)
{
    *err = (struct error){ERROR_NONE};
    if (!provider->source.fetch)
        return false;
    pthread_mutex_lock(&provider->fetch_lock);
    if (aws_credentials_equal(&provider->key, refused)) {
        bool is_news = !provider->was_refused;
        provider->was_refused = true;
        if (is_news || !provider->source.url || !has_just_fetched(provider))
            fetch_key(provider);
    }
    bool is_replaced = !aws_credentials_equal(&provider->key, refused);
    if (!is_replaced && provider->failures)
        *err = provider->failure;
    pthread_mutex_unlock(&provider->fetch_lock);
    return is_replaced;
}

bool aws_provider_can_renew(const struct aws_provider *provider)
{
    return provider->source.fetch;
}

bool aws_provider_is_instance_role(const struct aws_provider *provider)
{
    return provider->source.is_instance_role;
}

const char *aws_provider_source(const struct aws_provider *provider)
{
    return provider->source.name;
}

struct aws_provider *aws_provider_new(const struct aws_provider_options *options, struct error *err)
{
    AUTO_AWS_PROVIDER struct aws_provider *provider = mem_alloc(sizeof *provider);
    pthread_mutex_init(&provider->fetch_lock, NULL);
    pthread_mutex_init(&provider->lock, NULL);
    if (!aws_source_choose(&provider->source, options, err))
        return NULL;
    if (!provider->source.fetch)
        aws_credentials_copy(&provider->key, &provider->source.fixed);
    return STEAL(provider);
}

void aws_provider_cleanup(struct aws_provider **slot)
{
    struct aws_provider *provider = STEAL(*slot);
    if (!provider)
        return;
    provider->source.is_closing = true;
    if (provider->has_renewer)
        stoppable_stop(&provider->renewer);
    aws_source_free(&provider->source);
    aws_credentials_free(&provider->key);
    pthread_mutex_destroy(&provider->fetch_lock);
    pthread_mutex_destroy(&provider->lock);
    free(provider);
}
