#include "worker/backend/container.h"

#include "lib/util/text.h"

#include "lib/util/clock.h"
#include "lib/util/path.h"

#define POLL_MS 100

const char *const container_root_capabilities[] = {
    "CHOWN",  "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE",
    "SETGID", "SETPCAP",      "SETUID", NULL,
};

bool container_check_profile(const struct profile *profile, struct error *err)
{
    if (!profile->image || !*profile->image)
        return error_set(err, ERROR_SYSTEM, "the backend %s needs an image: set \"image\"",
                         profile->backend);
    for (size_t i = 0; i < profile->mount_count; i++)
        if (path_below(profile->mounts[i].target, CONTAINER_GUEST_DIR))
            return error_set(err, ERROR_SYSTEM,
                             "the guest is in " CONTAINER_GUEST_DIR
                             ": give the mount another target");
    return true;
}

char *container_writable_dirs(const struct profile *profile)
{
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(profile->writable_dirs); i++)
        buf_printf(&list, "%s%s", i ? "," : "", js_str_at(profile->writable_dirs, i));
    return mem_strdup(buf_text(&list));
}

void container_push_account_options(json_object *args, const struct profile *profile)
{
    if (profile->user_name)
        js_pushf(args, "--user-name=%s", profile->user_name);
    if (profile->home)
        js_pushf(args, "--home=%s", profile->home);
    if (profile->writable_dirs) {
        AUTO_FREE char *dirs = container_writable_dirs(profile);
        js_pushf(args, "--writable-dirs=%s", dirs);
    }
}

struct deadline deadline_for_start(const struct backend_instance *instance,
                                   const struct sandbox_spec *spec)
{
    return (struct deadline){clock_ms() + (int64_t)(instance->profile->start_sec * 1000), spec};
}

bool deadline_check(const struct deadline *deadline, struct error *err)
{
    const struct sandbox_spec *spec = deadline->spec;
    if (spec && spec->may_continue && !spec->may_continue(spec->arg, err))
        return false;
    return clock_ms() < deadline->at_ms ||
           error_set(err, ERROR_UNREACHABLE, "%s",
                     spec ? "the profile's start_sec has passed" : "it took too long");
}

bool deadline_sleep(const struct deadline *deadline, int64_t ms, struct error *err)
{
    for (; ms > 0; ms -= POLL_MS) {
        clock_sleep_ms(MIN(ms, POLL_MS));
        if (!deadline_check(deadline, err))
            return false;
    }
    return true;
}

bool container_needs_var_tmp(const struct profile *profile)
{
    for (size_t i = 0; i < profile->mount_count; i++) {
        const char *target = profile->mounts[i].target;
        if (path_below(target, CONTAINER_VAR_TMP) || path_below(CONTAINER_VAR_TMP, target) ||
            text_equal(target, "/tmp"))
            return false;
    }
    return profile->read_only_root && !profile->root;
}
