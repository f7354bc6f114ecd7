#include "worker/backend/backend.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

static const struct backend *const all[] = {
    &backend_bubblewrap,
    &backend_docker,
    &backend_command,
    &backend_kubernetes,
};

static bool has_required_limits(const struct backend_instance *instance, struct error *err)
{
    return !instance->host->config->require_limits || !instance->unenforced.len ||
           error_set(err, ERROR_SYSTEM, "require_limits is set, but %s",
                     buf_text(&instance->unenforced));
}

struct backend_instance *instance_open(const struct backend_host *host,
                                       const struct profile *profile, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (!text_equal(all[i]->name, profile->backend))
            continue;
        struct backend_instance *instance = mem_alloc(all[i]->instance_size);
        *instance = (struct backend_instance){.backend = all[i], .host = host, .profile = profile};
        if (instance->backend->open(instance, err) && has_required_limits(instance, err))
            return instance;
        instance_close(instance);
        return NULL;
    }
    error_set(err, ERROR_SYSTEM, "there is no backend \"%s\"", profile->backend);
    return NULL;
}

void instance_close(struct backend_instance *instance)
{
    if (!instance)
        return;
    instance->backend->close(instance);
    buf_free(&instance->warnings);
    buf_free(&instance->unenforced);
    free(instance);
}

void instance_set_reach(struct backend_instance *instance, const char *identity)
{
    snprintf(instance->reach, sizeof instance->reach, "%s-%.16s", instance->backend->name,
             digest_hex(digest_of(bytes_of(identity)).text));
}

void instance_warn_unenforced(struct backend_instance *instance, const char *format, ...)
{
    FORMAT_VARARGS(warning, format);
    buf_printf(&instance->warnings, "%s\n", warning);
    buf_printf(&instance->unenforced, "%s%s", instance->unenforced.len ? "; and " : "", warning);
}

bool instance_ping(struct backend_instance *instance, struct error *err)
{
    struct exit_info exit_info = {0};
    instance->backend->inspect(instance, "bf-0", &exit_info);
    return exit_info.is_gone || error_set(err, ERROR_UNREACHABLE, "%s", exit_info.why);
}

/* A file system of that size needs up to a sixteenth, and a little more, for itself. */
bool sandbox_files_fit(const struct sandbox_files *files, const struct profile *profile)
{
    int64_t bytes = MAX(files->disk_bytes, files->entries * WORKSPACE_BYTES_PER_ENTRY);
    int64_t limit = profile->workspace_mb * MIB;
    return !limit || bytes <= limit - limit / 16 - 256 * KIB;
}

/* The estimate counts a file once for each of its names, so hard links could raise it at will. */
int64_t spec_workspace_mb(const struct sandbox_spec *spec, const struct backend_instance *instance)
{
    const struct profile *profile = spec->profile;
    int64_t max_mb = 2 * (instance->host->config->checkpoint_max_bytes / MIB);
    int64_t needed_mb = MIN((spec->files.disk_bytes + MIB - 1) / MIB, max_mb);
    return profile->workspace_mb ? MAX(profile->workspace_mb, needed_mb) : 0;
}

char *spec_mount_source(const struct sandbox_spec *spec, const struct mount *mount)
{
    static const char placeholder[] = "{tenant}";
    struct buf source = {0};
    const char *rest = mount->source;
    for (const char *at; (at = strstr(rest, placeholder)); rest = at + strlen(placeholder)) {
        buf_add(&source, rest, (size_t)(at - rest));
        buf_add_text(&source, spec->tenant);
    }
    buf_add_text(&source, rest);
    return buf_steal(&source);
}

void backend_quote(struct buf *out, struct bytes text, size_t max_len)
{
    AUTO_BUF struct buf line = {0};
    bool after_space = false;
    for (size_t i = 0; i < text.len && line.len < max_len; i++) {
        bool is_space = (unsigned char)text.data[i] <= ' ' || text.data[i] == 0x7f;
        if (!is_space && after_space && line.len)
            buf_add_char(&line, ' ');
        if (!is_space)
            buf_add_char(&line, text.data[i]);
        after_space = is_space;
    }
    buf_truncate(&line, utf8_complete_len(buf_text(&line), line.len));
    utf8_scrub(out, buf_bytes(&line));
}

void exit_info_set_why(struct exit_info *exit_info, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    AUTO_BUF struct buf line = {0};
    backend_quote(&line, bytes_of(text), sizeof exit_info->why);
    size_t len = utf8_complete_len(buf_text(&line), MIN(line.len, sizeof exit_info->why - 1));
    snprintf(exit_info->why, sizeof exit_info->why, "%.*s", (int)len, buf_text(&line));
}
