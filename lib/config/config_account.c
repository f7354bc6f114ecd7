/* Validates a profile's keys user_name, home and writable_dirs. */
#include <string.h>

#include "lib/config/config_internal.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz_"
#define MAX_NAME 32
#define MAX_DIR 200
#define MAX_WRITABLE_DIRS 16

static const char *const mount_points[] = {WORKSPACE, "/tmp",      "/proc", "/sys",
                                           "/dev",    "/boxfleet", NULL};
static const char *const system_dirs[] = {"/usr", "/etc",   "/bin",   "/sbin",
                                          "/lib", "/lib32", "/lib64", NULL};

static bool check_name(const char *name, struct error *err)
{
    bool is_valid = *name && strchr(LETTERS, *name) && strlen(name) <= MAX_NAME &&
                    !name[strspn(name, LETTERS "0123456789-")];
    if (!is_valid)
        return error_set(err, ERROR_SYSTEM,
                         "user_name must be 1 to %d of a-z, 0-9, _ and -, and start with a letter "
                         "or _",
                         MAX_NAME);
    return !text_equal(name, "root") ||
           error_set(err, ERROR_SYSTEM, "user_name cannot be root, as the default user is not");
}

static bool check_outside(const char *key, const char *dir, const char *const *others,
                          struct error *err)
{
    for (; *others; others++)
        if (path_below(dir, *others))
            return error_set(err, ERROR_SYSTEM, "%s must be outside %s", key, *others);
    return true;
}

/* The path goes into /etc/passwd, lists with commas, and the commands of the command backend. */
static bool check_dir(const struct profile *profile, const char *key, const char *dir,
                      struct error *err)
{
    AUTO_FREE char *clean = path_resolve("/", dir);
    if (!text_equal(clean, dir) || !dir[1] || strlen(dir) > MAX_DIR ||
        dir[strspn(dir, LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-/")])
        return error_set(err, ERROR_SYSTEM,
                         "%s takes a plain absolute path such as /home/user, with up to %d of A-Z, "
                         "a-z, 0-9, _ . - and /, not \"%.*s\"",
                         key, MAX_DIR, MAX_DIR, dir);
    for (size_t i = 0; i < profile->mount_count; i++) {
        const char *target = profile->mounts[i].target;
        if (path_below(dir, target) || (!profile->root && path_below(target, dir)))
            return error_set(err, ERROR_SYSTEM,
                             "%s: %s overlaps the mount at %s: choose another target", key, dir,
                             target);
    }
    return check_outside(key, dir, mount_points, err);
}

static bool check_writable_dirs(const struct profile *profile, struct error *err)
{
    if (!profile->root)
        return error_set(err, ERROR_SYSTEM, "writable_dirs needs root, or nothing would save them");
    if (js_len(profile->writable_dirs) > MAX_WRITABLE_DIRS)
        return error_set(err, ERROR_SYSTEM, "writable_dirs takes at most %d", MAX_WRITABLE_DIRS);
    for (size_t i = 0; i < js_len(profile->writable_dirs); i++)
        if (!check_dir(profile, "writable_dirs", js_str_at(profile->writable_dirs, i), err))
            return false;
    return true;
}

static bool check_backend(const struct profile *profile, const char *key, struct error *err)
{
    return profile->root || text_equal(profile->backend, "bubblewrap") ||
           error_set(err, ERROR_SYSTEM,
                     "%s needs root on the backend %s, as only root can change /etc/passwd there",
                     key, profile->backend);
}

const char *profile_find_invalid_account_key(const struct profile *profile, struct error *err)
{
    if (profile->user_name &&
        !(check_name(profile->user_name, err) && check_backend(profile, "user_name", err)))
        return "user_name";
    if (profile->home && !(check_dir(profile, "home", profile->home, err) &&
                           check_outside("home", profile->home, system_dirs, err) &&
                           check_backend(profile, "home", err)))
        return "home";
    return profile->writable_dirs && !check_writable_dirs(profile, err) ? "writable_dirs" : NULL;
}
