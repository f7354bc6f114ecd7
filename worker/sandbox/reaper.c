#include "worker/sandbox/reaper.h"

#include "lib/obs/log.h"

static struct command step(struct services *services, const struct backend_instance *instance,
                           const char *name)
{
    struct command command = redis_script(services->redis, SCRIPT_SWEEP);
    command_add_field(&command, name, instance->reach);
    command_add_int(&command, (int64_t)(services->config->lease_sec * 1000));
    return command;
}

bool reaper_destroy(struct services *services, struct backend_instance *instance, const char *name)
{
    struct error err;
    if (!instance->backend->destroy(instance, name, &err)) {
        log_warning("destroying sandbox %s: %s", name, err.message);
        return false;
    }
    struct command command = step(services, instance, "done");
    command_add_text(&command, name);
    redis_await(services->redis, &command, NULL, NULL);
    return true;
}

static void on_lock(void *has_lock, const redisReply *reply)
{
    *(bool *)has_lock = reply_int(reply) == 1;
}

static void on_orphans(void *orphans, const redisReply *reply)
{
    for (size_t i = 0; i < reply_count(reply); i++)
        js_push_str(orphans, reply_text(reply_at(reply, i)));
}

static void sweep(struct services *services, struct backend_instance *instance,
                  const atomic_bool *stopping)
{
    bool has_lock = false;
    struct command command = step(services, instance, "turn");
    redis_await(services->redis, &command, on_lock, &has_lock);
    if (!has_lock)
        return;
    struct error err;
    AUTO_JS json_object *names = json_object_new_array();
    if (!instance->backend->list(instance, names, &err)) {
        instance->is_suspect = true;
        log_warning("listing the sandboxes of profile %s: %s", instance->profile->name,
                    err.message);
        return;
    }

    AUTO_JS json_object *orphans = json_object_new_array();
    command = step(services, instance, "judge");
    for (size_t i = 0; i < js_len(names); i++)
        command_add_text(&command, js_str_at(names, i));
    redis_await(services->redis, &command, on_orphans, orphans);
    for (size_t i = 0; i < js_len(orphans) && !*stopping; i++)
        if (reaper_destroy(services, instance, js_str_at(orphans, i)))
            log_info("swept sandbox %s, which nobody had", js_str_at(orphans, i));
}

void reaper_run(struct services *services, const atomic_bool *stopping)
{
    struct instances *instances = &services->instances;
    home_sweep(&instances->home);
    for (size_t i = 0; i < instances->count && !*stopping; i++)
        if (instances_in_reach(instances, instances->items[i]->reach) == instances->items[i])
            sweep(services, instances->items[i], stopping);
}
