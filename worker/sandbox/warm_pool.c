#include "worker/sandbox/warm_pool.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "worker/daemon/probes.h"

#define MAX_AT_ONCE 4
#define REFILL_MS 20 /* so that the job that took one is not slowed by the making of the next */
#define MAX_REST_MS 60000

struct spare {
    TAILQ_ENTRY(spare) link;
    struct spares *all;
    struct sandbox *sandbox;
    struct backend_instance *instance;
    char boot[17]; /* of the membership that has recorded it */
    enum { MAKING, READY, DESTROYING } state;
    atomic_bool is_unwanted;
    bool is_made;
};

struct spares {
    struct worker *worker;
    TAILQ_HEAD(, spare) list;
    struct watch *timer;
    struct rest {
        int64_t until_ms;
        int64_t last_ms;
    } * rests; /* for each profile, after failures */
};

static void on_timer(void *arg)
{
    spares_tend(arg);
}

struct spares *spares_new(struct worker *worker)
{
    struct spares *spares = mem_alloc(sizeof *spares);
    spares->worker = worker;
    spares->timer = watch_timer(worker->daemon.loop, on_timer, spares);
    spares->rests = mem_alloc(worker->config->profile_count * sizeof *spares->rests);
    TAILQ_INIT(&spares->list);
    return spares;
}

static void tend_soon(void *arg)
{
    watch_after(((struct spares *)arg)->timer, REFILL_MS);
}

static struct command script_for(const struct spare *spare, const char *step)
{
    struct command command = redis_script(spare->all->worker->daemon.redis, SCRIPT_SPARE);
    command_add_field(&command, spare->boot, step);
    command_add_field(&command, spare->sandbox->name, spare->instance->reach);
    return command;
}

static struct spare *add(struct spares *spares, struct sandbox *sandbox)
{
    struct spare *spare = mem_alloc(sizeof *spare);
    spare->all = spares;
    spare->sandbox = sandbox;
    spare->instance = sandbox->instance;
    snprintf(spare->boot, sizeof spare->boot, "%s", spares->worker->boot);
    TAILQ_INSERT_TAIL(&spares->list, spare, link);
    return spare;
}

static void forget(void *arg)
{
    struct spare *spare = arg;
    TAILQ_REMOVE(&spare->all->list, spare, link);
    tend_soon(spare->all);
    free(spare);
}

/* No session has ever had it, so it may go whatever Redis answers. */
static void destroy(void *arg)
{
    struct spare *spare = arg;
    struct command command = script_for(spare, "retire");
    redis_await(spare->all->worker->daemon.redis, &command, NULL, NULL);
    sandbox_destroy(spare->sandbox);
}

static bool is_wanted(const void *arg, struct error *err)
{
    return !((const struct spare *)arg)->is_unwanted ||
           error_set(err, ERROR_CANCELLED, "the worker is stopping");
}

static void on_recorded(void *arg, const redisReply *reply)
{
    *(bool *)arg = reply_int(reply) == 1;
}

static void make(void *arg)
{
    struct spare *spare = arg;
    struct holder holder = {
        .may_continue = is_wanted, .arg = spare, .on_cut = tend_soon, .cut_arg = spare->all};
    struct command command = script_for(spare, "add");
    struct error err = {ERROR_CANCELLED};
    bool is_recorded = false;
    redis_await(spare->all->worker->daemon.redis, &command, on_recorded, &is_recorded);
    spare->is_made = is_recorded && sandbox_start(spare->sandbox, &holder, &err);
    if (!spare->is_made && err.code != ERROR_CANCELLED)
        log_warning("keeping a sandbox warm: %s", err.message);
}

static void on_made(void *arg)
{
    struct spare *spare = arg;
    struct spares *spares = spare->all;
    struct rest *rest = &spares->rests[spare->instance->profile - spares->worker->config->profiles];
    rest->last_ms = spare->is_made ? 0 : MIN(2 * rest->last_ms + 500, MAX_REST_MS);
    rest->until_ms = clock_ms() + rest->last_ms;
    spare->state = READY; /* one that is not up is destroyed next */
    spares_tend(spares);
}

static void refill(struct spares *spares, struct backend_instance *instance)
{
    int64_t count = 0;
    int64_t making = 0;
    struct spare *spare;
    TAILQ_FOREACH (spare, &spares->list, link) {
        count += spare->instance == instance && spare->state != DESTROYING;
        making += spare->instance == instance && spare->state != READY;
    }
    for (; count < instance->profile->warm && making < MAX_AT_ONCE; count++, making++)
        pool_run(spares->worker->daemon.pool, make, on_made,
                 add(spares, sandbox_new(spares->worker, instance)));
}

void spares_tend(struct spares *spares)
{
    struct worker *worker = spares->worker;
    bool is_serving = worker->intake.open && !worker->is_draining;
    struct spare *spare;
    TAILQ_FOREACH (spare, &spares->list, link) {
        spare->is_unwanted = !is_serving || !text_equal(spare->boot, worker->boot);
        if (spare->state == READY && (spare->is_unwanted || !sandbox_is_up(spare->sandbox))) {
            spare->state = DESTROYING;
            pool_run(worker->daemon.pool, destroy, forget, spare);
        }
    }
    for (size_t i = 0; is_serving && worker_has_lease(worker) && i < worker->instances.count; i++)
        if (clock_ms() >= spares->rests[i].until_ms &&
            probes_site_is_available(worker, worker->instances.items[i]))
            refill(spares, worker->instances.items[i]);
}

void spares_announce(struct spares *spares)
{
    struct spare *spare;
    TAILQ_FOREACH (spare, &spares->list, link) {
        if (spare->state == DESTROYING)
            continue;
        struct command command = script_for(spare, "add");
        redis_send(spares->worker->daemon.redis, &command, NULL, NULL);
    }
}

size_t spares_ready(const struct spares *spares)
{
    size_t count = 0;
    const struct spare *spare;
    TAILQ_FOREACH (spare, &spares->list, link)
        count += spare->state == READY;
    return count;
}

bool spares_are_gone(const struct spares *spares)
{
    return TAILQ_EMPTY(&spares->list);
}

struct exchange {
    struct spares *spares;
    struct backend_instance *instance;
    const struct holder *holder;
    struct sandbox *sandbox;
};

static void take_on_loop(void *arg, struct waiter *waiter)
{
    struct exchange *exchange = arg;
    struct spare *spare;
    TAILQ_FOREACH (spare, &exchange->spares->list, link)
        if (spare->instance == exchange->instance && spare->state == READY &&
            sandbox_is_up(spare->sandbox))
            break;
    if (spare) {
        exchange->sandbox = spare->sandbox;
        channel_hand_over(spare->sandbox->channel, exchange->holder->on_cut,
                          exchange->holder->cut_arg);
        forget(spare);
    }
    waiter_wake(waiter);
}

struct sandbox *spares_take(struct spares *spares, struct backend_instance *instance,
                            const struct holder *holder)
{
    struct exchange exchange = {spares, instance, holder};
    if (instance->profile->warm)
        loop_await(spares->worker->daemon.loop, take_on_loop, &exchange);
    return exchange.sandbox;
}

static void give_back_on_loop(void *arg, struct waiter *waiter)
{
    struct exchange *exchange = arg;
    channel_hand_over(exchange->sandbox->channel, tend_soon, exchange->spares);
    add(exchange->spares, exchange->sandbox)->state = READY;
    waiter_wake(waiter);
}

void spares_give_back(struct spares *spares, struct sandbox *sandbox)
{
    loop_await(spares->worker->daemon.loop, give_back_on_loop,
               &(struct exchange){spares, .sandbox = sandbox});
}

void spares_free(struct spares *spares)
{
    if (!spares)
        return;
    watch_free(spares->timer);
    free(spares->rests);
    free(spares);
}
