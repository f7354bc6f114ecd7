#include "worker/backend/instances.h"

#include <stdio.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define MARKER_FORMAT 1

/* Copies the guest program to a sealed memfd, so that all of this worker's sandboxes run the same
 * build even if the file is replaced. Returns -1 on failure. */
static int load_guest(const struct config *config, struct error *err)
{
    AUTO_FREE char *self = spawn_own_path();
    AUTO_FREE char *dir = path_parent(self);
    AUTO_FREE char *path =
        config->guest ? mem_strdup(config->guest) : path_join(dir, "boxfleet-guest");
    AUTO_BUF struct buf program = {0};
    AUTO_FD int fd = fs_read_file(AT_FDCWD, path, &program, 256 * MIB)
                         ? fs_memory_file("boxfleet-guest", buf_bytes(&program))
                         : -1;
    if (fd >= 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return fd_steal(&fd);
    error_system(err, "loading the guest program %s (the setting \"guest\" names another)", path);
    return -1;
}

bool instances_prepare(struct instances *instances, const struct config *config, struct error *err)
{
    *instances = (struct instances){.host = {config, .fleet = instances->fleet, .guest = -1}};
    instances->count = config->profile_count;
    instances->items = mem_alloc(instances->count * sizeof(struct backend_instance *));
    if (!worker_dir_open(&instances->dir, config, err))
        return false;
    instances->host.state_dir = instances->dir.state_dir;
    instances->host.guest = load_guest(config, err);
    return instances->host.guest >= 0;
}

static json_object *load_marker(struct store *store, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct store_version version;
    if (!store_load(store, MARK_KEY, &text, &version, err))
        return NULL;
    AUTO_JS json_object *marker =
        *version.text ? js_parse(buf_bytes(&text)) : json_object_new_object();
    if (!*version.text) {
        char token[33];
        js_set_int(marker, "format", MARKER_FORMAT);
        js_set_str(marker, "id", token_make(token, sizeof token));
        return store_swap(store, MARK_KEY, js_text(marker), &version, err) ? STEAL(marker) : NULL;
    }
    int64_t format = js_int(marker, "format", 0);
    if (format == MARKER_FORMAT && js_str(marker, "id"))
        return STEAL(marker);
    error_set(err, ERROR_DAMAGED, MARK_KEY " in the blob store is %s",
              format > MARKER_FORMAT ? "of a later format: upgrade boxfleet"
                                     : "damaged: stop all workers, and remove it");
    return NULL;
}

bool instances_identify(struct instances *instances, struct store *store, struct error *err)
{
    const struct config *config = instances->host.config;
    if (config->fleet) {
        snprintf(instances->fleet, sizeof instances->fleet, "%s", config->fleet);
        return true;
    }
    AUTO_JS json_object *marker = load_marker(store, err);
    /* On a conflict another worker is creating the marker, and may still be writing it. */
    for (int64_t wait_ms = 5; !marker && err->code == ERROR_CONFLICT && wait_ms < 5000;
         wait_ms *= 2) {
        clock_sleep_ms(wait_ms);
        marker = load_marker(store, err);
    }
    if (!marker)
        return false;
    AUTO_FREE char *identity =
        mem_printf("%s\n%s\n%s", js_str(marker, "id"), config->redis_prefix, config->jobs_topic);
    snprintf(instances->fleet, sizeof instances->fleet, "fleet-%.16s",
             digest_hex(digest_of(bytes_of(identity)).text));
    return true;
}

bool instances_open(struct instances *instances, struct error *err)
{
    for (size_t i = 0; i < instances->count; i++) {
        const struct profile *profile = &instances->host.config->profiles[i];
        if (!instances->items[i] &&
            !(instances->items[i] = instance_open(&instances->host, profile, err)))
            return error_prefix(err, "profile %s", profile->name);
    }
    return true;
}

struct backend_instance *instances_of_profile(const struct instances *instances,
                                              const char *profile)
{
    for (size_t i = 0; i < instances->count; i++)
        if (instances->items[i] && text_equal(instances->items[i]->profile->name, profile))
            return instances->items[i];
    return NULL;
}

struct backend_instance *instances_in_reach(const struct instances *instances, const char *reach)
{
    for (size_t i = 0; i < instances->count; i++)
        if (instances->items[i] && text_equal(instances->items[i]->reach, reach))
            return instances->items[i];
    return NULL;
}

bool instances_clear(struct instances *instances, size_t *count, struct error *err)
{
    bool done = true;
    for (size_t i = 0; i < instances->count; i++) {
        struct backend_instance *instance = instances->items[i];
        AUTO_JS json_object *names = json_object_new_array();
        if (instance && !instance->backend->list(instance, names, err))
            done = false;
        *count += js_len(names);
        for (size_t n = 0; instance && n < js_len(names); n++)
            if (!instance->backend->destroy(instance, js_str_at(names, n), err))
                done = false;
    }
    return done;
}

void instances_close(struct instances *instances)
{
    if (!instances->items)
        return;
    for (size_t i = 0; i < instances->count; i++)
        instance_close(instances->items[i]);
    free(STEAL(instances->items));
    fd_close(&instances->host.guest);
    worker_dir_close(&instances->dir);
}
