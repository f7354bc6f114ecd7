/* Finds the secrets whose files a sandbox would have in its own file system. */
#include <fnmatch.h>
#include <string.h>

#include "lib/config/secrets.h"
#include "lib/fs/real_path.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define TENANT "{tenant}"

/* Whether `file` is a mount's source or below it, for some tenant. */
static bool is_in_source(const char *file, const char *source)
{
    AUTO_FREE char *real = real_path_of(source);
    AUTO_BUF struct buf pattern = {0};
    for (const char *at = real; *at;) {
        bool is_tenant = text_starts(at, TENANT);
        if (is_tenant)
            buf_add_char(&pattern, '*');
        else
            buf_printf(&pattern, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
        at += is_tenant ? strlen(TENANT) : 1;
    }
    return text_equal(real, "/") ||
           fnmatch(buf_text(&pattern), file, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}

static bool profile_shows(const struct profile *profile, const char *file)
{
    if (text_equal(profile->backend, "bubblewrap") && !profile->image && is_in_source(file, "/usr"))
        return true;
    for (size_t i = 0; i < profile->mount_count; i++)
        if (is_in_source(file, profile->mounts[i].source))
            return true;
    return false;
}

/* A link that a sandbox has counts too, as the sandbox might point it at another file. */
bool secret_check_hidden(const struct config *config, const struct secret *secret,
                         struct error *err)
{
    const char *file = secret->value_file ? secret->value_file : config->file;
    if (!file)
        return true;
    AUTO_FREE char *content = real_path_of(file);
    AUTO_FREE char *parent = path_parent(file);
    AUTO_FREE char *real_parent = real_path_of(parent);
    AUTO_FREE char *entry = path_resolve(real_parent, path_base(file));
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = &config->profiles[i];
        if (profile_shows(profile, content) ||
            (secret->value_file && profile_shows(profile, entry)))
            return error_set(err, ERROR_SYSTEM,
                             "sandboxes of profile %s would see %s, which has a secret: move it "
                             "out of /usr and of the mounts",
                             profile->name, file);
    }
    return true;
}

static bool check_list(const struct config *config, const struct secret_list *list,
                       struct error *err)
{
    for (size_t i = 0; list && i < list->count; i++)
        if (!secret_check_hidden(config, &list->items[i], err))
            return false;
    return true;
}

bool secrets_check_hidden(const struct config *config, struct error *err)
{
    for (size_t i = 0; i < config->profile_count; i++)
        if (!check_list(config, config->profiles[i].secrets, err))
            return false;
    for (size_t i = 0; i < config->tenant_count; i++)
        if (!check_list(config, config->tenants[i].secrets, err))
            return false;
    return true;
}
