#include "worker/sandbox/reaper.h"

#include "lib/obs/log.h"

static bool run_step(struct services *services, const struct backend_instance *instance,
                     enum reap_step step, json_object *names, struct reap_reply *reply)
{
    struct reap_args args = {.step = step,
                             .reach = instance->reach,
                             .names = names,
                             .lease_ms = (int64_t)(services->config->lease_sec * 1000)};
    return script_wait(services->redis, script_reap_into(&args, reply), NULL);
}

bool reaper_destroy(struct services *services, struct backend_instance *instance, const char *name)
{
    struct error err;
    if (!instance->backend->destroy(instance, name, &err)) {
        log_warning("destroying sandbox %s: %s", name, err.message);
        return false;
    }
    AUTO_JS json_object *names = json_object_new_array();
    js_push_str(names, name);
    run_step(services, instance, REAP_DESTROYED, names, NULL);
    return true;
}

static void reap_instance(struct services *services, struct backend_instance *instance,
                          const atomic_bool *stopping)
{
    AUTO_REPLY struct reap_reply reply = {0};
    if (!run_step(services, instance, REAP_LOCK, NULL, &reply) || reply.verdict != SCRIPT_OK)
        return;
    struct error err;
    AUTO_JS json_object *names = json_object_new_array();
    if (!instance->backend->list(instance, names, &err)) {
        instance->needs_full_check = true;
        log_warning("listing the sandboxes of profile %s: %s", instance->profile->name,
                    err.message);
        return;
    }

    run_step(services, instance, REAP_SELECT, names, &reply);
    for (size_t i = 0; i < js_len(reply.names) && !*stopping; i++)
        if (reaper_destroy(services, instance, js_str_at(reply.names, i)))
            log_info("destroyed sandbox %s, which had no owner", js_str_at(reply.names, i));
}

void reaper_run(struct services *services, const atomic_bool *stopping)
{
    struct instances *instances = &services->instances;
    worker_dir_remove_stale(&instances->dir);
    for (size_t i = 0; i < instances->count && !*stopping; i++)
        if (instances_in_reach(instances, instances->items[i]->reach) == instances->items[i])
            reap_instance(services, instances->items[i], stopping);
}
