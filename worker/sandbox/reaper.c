#include "worker/sandbox/reaper.h"

#include "lib/obs/log.h"

static struct command step(struct worker *worker, const struct site *site, const char *name)
{
    struct command command = redis_script(worker->daemon.redis, SCRIPT_SWEEP);
    command_add_field(&command, name, site->reach);
    command_add_int(&command, (int64_t)(worker->config->lease_sec * 1000));
    return command;
}

bool sweeper_destroy(struct worker *worker, struct site *site, const char *name)
{
    struct error err;
    if (!site->backend->destroy(site, name, &err)) {
        log_warning("destroying sandbox %s: %s", name, err.message);
        return false;
    }
    struct command command = step(worker, site, "done");
    command_add_text(&command, name);
    redis_await(worker->daemon.redis, &command, NULL, NULL);
    return true;
}

static void on_turn(void *is_turn, const redisReply *reply)
{
    *(bool *)is_turn = reply_int(reply) == 1;
}

static void on_judged(void *doomed, const redisReply *reply)
{
    for (size_t i = 0; i < reply_count(reply); i++)
        js_push_str(doomed, reply_text(reply_at(reply, i)));
}

static void sweep(struct worker *worker, struct site *site, const atomic_bool *stopping)
{
    bool is_turn = false;
    struct command command = step(worker, site, "turn");
    redis_await(worker->daemon.redis, &command, on_turn, &is_turn);
    if (!is_turn)
        return;
    struct error err;
    AUTO_JS json_object *names = json_object_new_array();
    if (!site->backend->list(site, names, &err)) {
        site->is_suspect = true;
        log_warning("listing the sandboxes of profile %s: %s", site->profile->name, err.message);
        return;
    }

    AUTO_JS json_object *doomed = json_object_new_array();
    command = step(worker, site, "judge");
    for (size_t i = 0; i < js_len(names); i++)
        command_add_text(&command, js_str_at(names, i));
    redis_await(worker->daemon.redis, &command, on_judged, doomed);
    for (size_t i = 0; i < js_len(doomed) && !*stopping; i++)
        if (sweeper_destroy(worker, site, js_str_at(doomed, i)))
            log_info("swept sandbox %s, which nobody had", js_str_at(doomed, i));
}

void sweeper_run(struct worker *worker, const atomic_bool *stopping)
{
    struct sites *sites = &worker->sites;
    home_sweep(&sites->home);
    for (size_t i = 0; i < sites->count && !*stopping; i++)
        if (sites_in_reach(sites, sites->items[i]->reach) == sites->items[i])
            sweep(worker, sites->items[i], stopping);
}
