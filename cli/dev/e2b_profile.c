#include "cli/dev/e2b_profile.h"

#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/yaml.h"
#include "worker/backend/bubblewrap/system_image.h"
#include "worker/backend/instances.h"

#define NAME "e2b"

extern const char embedded_boxfleet_yaml[];

/* A worker does not start if one of its profiles cannot work, so each form is tried first. The disk
 * is left out where it can only cause a warning, as it takes the longest. */
static bool try_form(const struct config *config, const json_object *keys, struct error *err)
{
    AUTO_CONFIG struct config scratch = {0};
    struct profile *profile = config_add_profile(&scratch, NAME);
    profile->root = js_bool(keys, "root");
    profile->image = mem_strdup(js_str(keys, "image"));
    profile->workspace_mb = config->require_limits ? js_int(keys, "workspace_mb", 0) : 0;
    AUTO_INSTANCES struct instances instances = {0};
    if (!instances_prepare(&instances, config, err) || !instances_identify(&instances, NULL, err))
        return false;
    struct backend_instance *instance = instance_open(&instances.host, profile, err);
    bool works = instance != NULL;
    instance_close(instance);
    return works;
}

static bool try_with_root(const struct config *config, const char *dir, json_object *keys,
                          struct error *err)
{
    if (geteuid() != 0)
        return error_set(err, ERROR_SYSTEM, "dev does not run as root");
    if (!js_str(keys, "image")) {
        AUTO_FREE char *image = path_join(dir, "e2b-image");
        js_set_str(keys, "image", image);
        if (!system_image_make(image, js_array(keys, "mounts"), err))
            return false;
    }
    return try_form(config, keys, err);
}

static bool try_without_root(const struct config *config, const char *image, json_object *keys,
                             struct error *err)
{
    js_set_str(keys, "image", image);
    js_remove(keys, "root");
    js_remove(keys, "mounts");
    js_remove(keys, "writable_dirs");
    return try_form(config, keys, err);
}

static bool save(struct config *config, const char *dir, json_object *file, struct error *err)
{
    config->dev_profiles = path_join(dir, "e2b.yaml");
    return fs_write_file(AT_FDCWD, config->dev_profiles, js_text(file), 0644, err);
}

static char *use_own(const char *image, struct error *err)
{
    if (!image)
        return mem_strdup("E2B's SDKs get the config file's profile " NAME ".");
    error_set(err, ERROR_SYSTEM,
              "the config file has a profile " NAME ": set its image there, not with --e2b-image");
    return NULL;
}

char *e2b_profile_prepare(struct config *config, const char *dir, const char *image,
                          struct error *err)
{
    if (config_profile(config, NAME))
        return use_own(image, err);
    AUTO_JS json_object *file = yaml_parse(bytes_of(embedded_boxfleet_yaml), err);
    if (!file)
        return NULL;
    json_object *keys = js_get(js_get(file, "profiles"), NAME);
    js_set_str(keys, "image", image);
    struct error why_no_root;
    struct error why_none;
    bool has_root = try_with_root(config, dir, keys, &why_no_root);
    if (!has_root && !try_without_root(config, image, keys, &why_none)) {
        if (!image)
            return mem_printf("There is no profile " NAME " for E2B's SDKs: %s.", why_none.message);
        *err = why_none;
        error_prefix(err, "--e2b-image");
        return NULL;
    }
    if (!save(config, dir, file, err))
        return NULL;
    const char *base = image ? image : "this host's programs";
    return has_root
               ? mem_printf("E2B's SDKs get the profile " NAME ", on %s, with root and sudo.", base)
               : mem_printf("E2B's SDKs get the profile " NAME ", on %s, without root or sudo: %s.",
                            base, why_no_root.message);
}
