#include "worker/sandbox/sandbox.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/token.h"
#include "worker/sandbox/reaper.h"

#define STEP_MS 20
#define MAX_PAUSE_MS 2000

struct digest spec_signature(const struct profile *profile)
{
    AUTO_JS json_object *spec = profile_spec(profile);
    return digest_of(js_text(spec));
}

int64_t spec_revision(const struct worker *worker, const struct profile *profile)
{
    return worker->revisions[profile - worker->config->profiles];
}

struct sandbox *sandbox_new(struct worker *worker, struct backend_instance *instance)
{
    struct sandbox *sandbox = mem_alloc(sizeof *sandbox);
    char token[21];
    sandbox->worker = worker;
    sandbox->instance = instance;
    snprintf(sandbox->name, sizeof sandbox->name, "bf-%s", token_make(token, sizeof token));
    token_make(sandbox->secret, sizeof sandbox->secret);
    snprintf(sandbox->profile, sizeof sandbox->profile, "%s", instance->profile->name);
    sandbox->signature = spec_signature(instance->profile);
    sandbox->revision = spec_revision(worker, instance->profile);
    return sandbox;
}

bool sandbox_is_up(const struct sandbox *sandbox)
{
    return sandbox && sandbox->channel && channel_is_up(sandbox->channel);
}

struct attachment {
    struct sandbox *sandbox;
    const struct holder *holder;
    struct wire wire;
};

static bool may_ping(const void *worker)
{
    return worker_has_lease(worker);
}

static void attach_on_loop(void *arg, struct waiter *waiter)
{
    struct attachment *attachment = arg;
    struct sandbox *sandbox = attachment->sandbox;
    const struct holder *holder = attachment->holder;
    const struct config *config = sandbox->worker->config;
    int64_t grace_ms = (int64_t)(config->grace_sec * 1000);
    const struct profile *profile = config_profile(config, sandbox->profile);
    const char *allowed = profile ? profile->network_allow : NULL;
    if (!sandbox->channel) {
        sandbox->channel = channel_new(sandbox->worker->daemon.loop, grace_ms / 10, holder->on_cut,
                                       holder->cut_arg);
        channel_ping_only_if(sandbox->channel, may_ping, sandbox->worker);
        /* One that was adopted may have a proxy that this worker's config no longer gives it. */
        if (allowed || *sandbox->life)
            channel_set_proxy(sandbox->channel, proxy_new(&sandbox->worker->dialer, allowed));
    }
    AUTO_JS json_object *hello = json_object_new_object();
    js_set_str(hello, "secret", sandbox->secret);
    js_set_int(hello, "fence", SWITCHED_OFF("fencing") ? 0 : holder->fence);
    js_set_bool(hello, "proxy", allowed);
    js_set_int(hello, "grace_ms", grace_ms);
    js_set_int(hello, "turn_retain_sec", config->attachment_retain_sec);
    channel_attach(sandbox->channel, &attachment->wire, hello, waiter);
}

static bool try_attach(struct sandbox *sandbox, const struct holder *holder,
                       struct exit_info *exit_info, struct error *err)
{
    struct backend_instance *instance = sandbox->instance;
    struct attachment attachment = {sandbox, holder, {.fd = -1}};
    bool has_wire = instance->backend->attach(instance, sandbox->name, &attachment.wire, err);
    if (has_wire)
        loop_await(sandbox->worker->daemon.loop, attach_on_loop, &attachment);
    wire_close(&attachment.wire);

    bool is_up = sandbox_is_up(sandbox);
    const char *life = has_wire ? channel_life(sandbox->channel) : "";
    *exit_info = (struct exit_info){0};
    if (!is_up || (*sandbox->life && !text_equal(life, sandbox->life)))
        instance->backend->examine(instance, sandbox->name, exit_info);
    if (is_up) {
        snprintf(sandbox->life, sizeof sandbox->life, "%s", life);
        return true;
    }
    exit_info->is_gone |= has_wire && channel_found_no_guest(sandbox->channel);
    /* A guest that ends before its first greeting would do the same after each restart. */
    exit_info->is_gone |= exit_info->has_ended && !*sandbox->life;
    if (*exit_info->why)
        error_set(err, ERROR_SYSTEM, "%s", exit_info->why);
    else if (has_wire)
        error_set(err, ERROR_SYSTEM, "greeting its guest: %s", channel_trouble(sandbox->channel));
    return false;
}

bool sandbox_attach(struct sandbox *sandbox, const struct holder *holder, double timeout_sec,
                    struct exit_info *exit_info, struct error *err)
{
    if (channel_is_hopeless(sandbox->channel))
        return error_set(err, ERROR_SYSTEM, "%s", channel_trouble(sandbox->channel));
    int64_t until_ms = clock_ms() + (int64_t)(timeout_sec * 1000);
    for (int64_t pause_ms = channel_rest_ms(sandbox->channel);;
         pause_ms = MIN(2 * pause_ms + STEP_MS, MAX_PAUSE_MS)) {
        int64_t try_at_ms = clock_ms() + pause_ms;
        for (; holder->may_continue(holder->arg, err); clock_sleep_ms(STEP_MS))
            if (clock_ms() >= try_at_ms && worker_has_lease(sandbox->worker))
                break;
        if (!holder->may_continue(holder->arg, err))
            return false;
        if (try_attach(sandbox, holder, exit_info, err))
            return true;
        if (exit_info->is_gone || clock_ms() >= until_ms)
            return false;
    }
}

bool sandbox_start(struct sandbox *sandbox, const struct holder *holder, struct error *err)
{
    struct backend_instance *instance = sandbox->instance;
    struct sandbox_order order = {sandbox->name, holder->tenant, holder->may_continue, holder->arg};
    struct exit_info exit_info = {0};
    if (instance->backend->create(instance, &order, err)) {
        CRASH_POINT("created");
        if (sandbox_attach(sandbox, holder, instance->profile->start_sec, &exit_info, err))
            return true;
    }
    if (err->code != ERROR_CANCELLED)
        instance->is_suspect = true;
    if (err->code == ERROR_DISK_FULL)
        error_prefix(err, "the disk for workspaces is full, so make room on it");
    error_prefix(err, "starting a sandbox of profile %s", instance->profile->name);
    if (err->code != ERROR_CANCELLED && err->code != ERROR_DISK_FULL)
        err->code = ERROR_SANDBOX_FAILED;
    return false;
}

static void free_channel(void *arg, struct waiter *waiter)
{
    struct sandbox *sandbox = arg;
    asides_lose_channel(sandbox->asides);
    channel_free(sandbox->channel);
    waiter_wake(waiter);
}

void sandbox_release(struct sandbox *sandbox)
{
    if (sandbox)
        loop_await(sandbox->worker->daemon.loop, free_channel, sandbox);
    free(sandbox);
}

void sandbox_destroy(struct sandbox *sandbox)
{
    struct worker *worker = sandbox->worker;
    struct backend_instance *instance = sandbox->instance;
    AUTO_FREE char *name = mem_strdup(sandbox->name);
    sandbox_release(sandbox);
    sweeper_destroy(worker, instance, name);
}
