#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"
#include "worker/backend/command/command.h"
#include "worker/backend/pin.h"
#include "worker/backend/subprocess.h"

#define MAX_UNANSWERED 3

static bool run_command(struct backend_instance *instance, const char *key,
                        const json_object *template, const struct sandbox_spec *spec,
                        struct subprocess run, struct error *err)
{
    AUTO_JS json_object *args = template_expand(template, instance, spec);
    AUTO_FREE char **argv = js_pointers(args);
    AUTO_BUF struct buf stderr_text = {0};
    run.argv = argv;
    run.seconds = instance->profile->start_sec;
    run.spec = spec;
    run.stderr_text = &stderr_text;
    if (!subprocess_run(&run, err))
        return error_prefix(err, "the %s command (%s)", key, argv[0]);
    if (stderr_text.len)
        log_warning("the %s command of profile %s says: %s", key, instance->profile->name,
                    stderr_text.data);
    return true;
}

static bool run_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                       struct error *err)
{
    /* Reopen it: a dup would share the file offset with every other command. */
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", instance->host->guest);
    AUTO_FD int guest = open(path, O_RDONLY | O_CLOEXEC);
    if (guest < 0)
        return error_system(err, "opening the guest program");
    return run_command(instance, "create", instance->profile->create, spec,
                       (struct subprocess){.input = guest}, err);
}

static bool command_destroy(struct backend_instance *instance, const char *name, struct error *err)
{
    attach_clear_failures((struct command_instance *)instance, name);
    return run_command(instance, "destroy", instance->profile->destroy,
                       &(struct sandbox_spec){name}, (struct subprocess){.input = -1}, err);
}

static bool command_identify_image(struct backend_instance *instance, const char *name,
                                   struct image_pin *pin, struct error *err)
{
    AUTO_BUF struct buf output = {0};
    if (!run_command(instance, "identify", instance->profile->identify,
                     &(struct sandbox_spec){name},
                     (struct subprocess){.input = -1, .output = &output}, err))
        return false;
    *pin = (struct image_pin){0};
    for (char *rest = output.data, *word; (word = strsep(&rest, " \t\r\n"));)
        image_pin_add(pin, word);
    return *pin->id || *pin->reference ||
           error_set(err, ERROR_SYSTEM,
                     "the identify command printed neither sha256:HEX nor NAME@sha256:HEX");
}

static enum pin_outcome try_image(void *arg, const struct sandbox_spec *attempt, struct error *err)
{
    struct backend_instance *instance = arg;
    struct image_pin found;
    if (run_create(instance, attempt, err)) {
        if (!command_identify_image(instance, attempt->name, &found, err))
            return PIN_FAILED;
        if (image_pin_check(attempt, &found, err))
            return PIN_FOUND;
    }
    bool may_go_on = err->code == ERROR_SYSTEM && command_destroy(instance, attempt->name, err);
    return may_go_on ? PIN_MISSING : PIN_FAILED;
}

/* `create` is not given an id, which it could take for a name in a registry. */
static bool command_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                           struct error *err)
{
    static const enum pin_name order[] = {PIN_BY_REFERENCE, PIN_BY_PROFILE, PIN_END};
    return spec->pin ? image_pin_search(spec, order, try_image, instance, err)
                     : run_create(instance, spec, err);
}

/* Listed names become arguments of `destroy`, and may reach a shell, so they are validated. */
static bool is_sandbox_name(const char *word)
{
    return text_is_word(word) && text_starts(word, "bf-") && word[3] &&
           !word[3 + strspn(word + 3, "0123456789abcdef")];
}

static bool command_list(struct backend_instance *instance, json_object *names, struct error *err)
{
    AUTO_BUF struct buf output = {0};
    if (js_len(instance->profile->list) &&
        !run_command(instance, "list", instance->profile->list, &(struct sandbox_spec){0},
                     (struct subprocess){.input = -1, .output = &output}, err))
        return false;
    for (char *rest = output.data, *word; (word = strsep(&rest, " \t\r\n"));)
        if (is_sandbox_name(word))
            js_push_str(names, word);
    return true;
}

/* Passes if there is no list command, since no other command is free of side effects. */
static bool command_check(struct backend_instance *instance, bool needs_full_check,
                          struct error *err)
{
    AUTO_JS json_object *names = json_object_new_array();
    return !needs_full_check || command_list(instance, names, err);
}

static void command_inspect(struct backend_instance *instance, const char *name,
                            struct exit_info *exit_info)
{
    AUTO_BUF struct buf stderr_text = {0};
    AUTO_BUF struct buf why = {0};
    AUTO_JS json_object *names = json_object_new_array();
    struct error err;
    struct attach_failures failures =
        attach_get_failures((struct command_instance *)instance, name, &stderr_text);
    if (!js_len(instance->profile->list)) {
        exit_info->is_gone = failures.count >= MAX_UNANSWERED &&
                             (double)failures.span_ms >= 1000 * instance->profile->start_sec;
        if (exit_info->is_gone)
            buf_printf(&why, "%d attaches in a row got no answer", failures.count);
    } else if (!command_list(instance, names, &err)) {
        buf_add_text(&why, stderr_text.len ? "" : err.message);
    } else if (!js_contains(names, name)) {
        exit_info->is_gone = true;
        buf_add_text(&why, "the list command does not name it");
    }
    if (stderr_text.len)
        buf_printf(&why, "%sthe attach command said: %s", why.len ? ", and " : "",
                   stderr_text.data);
    exit_info_set_why(exit_info, "%s", buf_text(&why));
}

static bool check_command(const char *key, const json_object *template, enum command_scope scope,
                          struct error *err)
{
    if (!js_len(template))
        return error_set(err, ERROR_SYSTEM,
                         "the command backend needs `%s`: a program and its arguments, as a list",
                         key);
    if (!template_check(template, scope, err))
        return error_prefix(err, "%s", key);
    if (scope != SCOPE_INSTANCE && !template_uses(template, "name"))
        return error_set(err, ERROR_SYSTEM, "%s must say which sandbox it means: add {name}", key);
    const char *program = js_str_at(template, 0);
    if (strpbrk(program, "{}"))
        return error_set(err, ERROR_SYSTEM, "%s must start with a program, not with \"%s\"", key,
                         program);
    AUTO_FREE char *path = spawn_find_on_path(program);
    return (path && access(path, X_OK) == 0) ||
           error_set(err, ERROR_SYSTEM,
                     "%s: there is no program \"%s\": install it, or give its full path", key,
                     program);
}

static void add_warnings(struct backend_instance *instance)
{
    const struct profile *profile = instance->profile;
    const struct {
        const char *key;
        bool is_set;
        bool *is_ignored;
    } limits[] = {{"cpus", profile->cpus > 0, &instance->ignores.cpus},
                  {"memory_mb", profile->memory_mb, &instance->ignores.memory_mb},
                  {"pids", profile->pids, &instance->ignores.pids},
                  {"workspace_mb", profile->workspace_mb, &instance->ignores.workspace_mb}};
    if (profile->image && !template_uses(profile->create, "image"))
        buf_add_text(&instance->warnings,
                     "image has no effect, since create does not use {image}\n");
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        *limits[i].is_ignored = !template_uses(profile->create, limits[i].key);
        if (limits[i].is_set && *limits[i].is_ignored)
            instance_warn_unenforced(instance, "%s has no effect, since create does not use {%s}",
                                     limits[i].key, limits[i].key);
    }
    if (!js_len(profile->list))
        buf_add_text(&instance->warnings,
                     "sandboxes leaked by a crash stay, since there is no list command\n");
}

/* The default reach includes the host name: a command such as `podman exec` is local to a host. */
static void set_reach(struct backend_instance *instance)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    AUTO_JS json_object *identity =
        template_expand(instance->profile->attach, instance, &(struct sandbox_spec){0});
    js_push_str(identity, host);
    instance_set_reach(instance, instance->profile->reach ? instance->profile->reach
                                                          : js_text(identity).data);
}

static bool check_uses(const struct profile *profile, const char *key, bool is_set,
                       struct error *err)
{
    return !is_set || template_uses(profile->create, key) ||
           error_set(err, ERROR_SYSTEM,
                     "%s is set, so create must use {%s}, and pass it to the guest as "
                     "docs/command.md says",
                     key, key);
}

static bool command_open(struct backend_instance *instance, struct error *err)
{
    const struct profile *profile = instance->profile;
    if (!check_command("create", profile->create, SCOPE_CREATE, err) ||
        !check_command("attach", profile->attach, SCOPE_SANDBOX, err) ||
        !check_command("destroy", profile->destroy, SCOPE_SANDBOX, err) ||
        (js_len(profile->list) && !check_command("list", profile->list, SCOPE_INSTANCE, err)))
        return false;
    if (js_len(profile->list) &&
        !(template_uses(profile->list, "fleet") && template_uses(profile->create, "fleet")))
        return error_set(err, ERROR_SYSTEM,
                         "create and list must both use {fleet}, or this fleet would destroy "
                         "the sandboxes of others");
    if (profile->mount_count && !template_uses(profile->create, "mount"))
        return error_set(err, ERROR_SYSTEM, "there are mounts, so create must use {mount}");
    if (profile->root && !template_uses(profile->create, "root"))
        return error_set(err, ERROR_SYSTEM,
                         "root is set, so create must use {root}, and start the guest for it as "
                         "docs/command.md says");
    if (profile->root && !check_command("identify", profile->identify, SCOPE_SANDBOX, err))
        return error_prefix(err, "root is set");
    if (!check_uses(profile, "user_name", profile->user_name != NULL, err) ||
        !check_uses(profile, "home", profile->home != NULL, err) ||
        !check_uses(profile, "writable_dirs", profile->writable_dirs != NULL, err))
        return false;
    add_warnings(instance);
    set_reach(instance);
    return true;
}

const struct backend backend_command = {
    .name = "command",
    .instance_size = sizeof(struct command_instance),
    .open = command_open,
    .close = attach_free_failures,
    .create = command_create,
    .attach = attach_start,
    .inspect = command_inspect,
    .destroy = command_destroy,
    .list = command_list,
    .check = command_check,
    .identify_image = command_identify_image,
};
