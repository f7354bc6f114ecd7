#include "worker/sandbox/reaper.h"

#include "lib/obs/log.h"

static struct command step(struct worker *worker, const struct backend_instance *instance,
                           const char *name)
{
    struct command command = redis_script(worker->daemon.redis, SCRIPT_SWEEP);
    command_add_field(&command, name, instance->reach);
    command_add_int(&command, (int64_t)(worker->config->lease_sec * 1000));
    return command;
}

bool sweeper_destroy(struct worker *worker, struct backend_instance *instance, const char *name)
{
    struct error err;
    if (!instance->backend->destroy(instance, name, &err)) {
        log_warning("destroying sandbox %s: %s", name, err.message);
        return false;
    }
    struct command command = step(worker, instance, "done");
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

static void sweep(struct worker *worker, struct backend_instance *instance,
                  const atomic_bool *stopping)
{
    bool is_turn = false;
    struct command command = step(worker, instance, "turn");
    redis_await(worker->daemon.redis, &command, on_turn, &is_turn);
    if (!is_turn)
        return;
    struct error err;
    AUTO_JS json_object *names = json_object_new_array();
    if (!instance->backend->list(instance, names, &err)) {
        instance->is_suspect = true;
        log_warning("listing the sandboxes of profile %s: %s", instance->profile->name,
                    err.message);
        return;
    }

    AUTO_JS json_object *doomed = json_object_new_array();
    command = step(worker, instance, "judge");
    for (size_t i = 0; i < js_len(names); i++)
        command_add_text(&command, js_str_at(names, i));
    redis_await(worker->daemon.redis, &command, on_judged, doomed);
    for (size_t i = 0; i < js_len(doomed) && !*stopping; i++)
        if (sweeper_destroy(worker, instance, js_str_at(doomed, i)))
            log_info("swept sandbox %s, which nobody had", js_str_at(doomed, i));
}

void sweeper_run(struct worker *worker, const atomic_bool *stopping)
{
    struct instances *instances = &worker->instances;
    home_sweep(&instances->home);
    for (size_t i = 0; i < instances->count && !*stopping; i++)
        if (instances_in_reach(instances, instances->items[i]->reach) == instances->items[i])
            sweep(worker, instances->items[i], stopping);
}
