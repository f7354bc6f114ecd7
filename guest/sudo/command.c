/* The command's user, variables and arguments. */
#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/user.h"
#include "guest/sudo/private.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* With only a group, the user stays the same. */
static bool find_target(struct user *target, const struct sudo_options *options, uid_t caller,
                        struct error *err)
{
    if (!options->user)
        user_find_id(target, options->group ? caller : 0);
    else if (!user_find(target, options->user, err))
        return false;
    return !options->group || user_find_group(&target->ids.gid, options->group, err);
}

static bool become(const struct credentials *ids)
{
    return setgroups(ids->group_count, ids->groups) == 0 &&
           setresgid(ids->gid, ids->gid, ids->gid) == 0 &&
           setresuid(ids->uid, ids->uid, ids->uid) == 0;
}

static void add_dir(struct buf *search, const char *dir)
{
    if (*dir && !spawn_search_has(buf_text(search), dir))
        buf_printf(search, "%s%s", search->len ? ":" : "", dir);
}

/* Adds the system's directories. Those below `home`, unless that is NULL, come last: a pip that the
 * caller has installed there would not find its modules. */
static void set_path(const char *home)
{
    const char *given = getenv("PATH") ? getenv("PATH") : "";
    AUTO_FREE char *first = mem_printf("%s:" SYSTEM_PATH, given);
    AUTO_FREE char *last = mem_strdup(given);
    AUTO_BUF struct buf search = {0};
    for (char *rest = first, *dir; (dir = strsep(&rest, ":"));)
        if (!home || !path_below(dir, home))
            add_dir(&search, dir);
    for (char *rest = last, *dir; (dir = strsep(&rest, ":"));)
        add_dir(&search, dir);
    setenv("PATH", buf_text(&search), true);
    if (getenv(LOGIN_PATH_VARIABLE))
        setenv(LOGIN_PATH_VARIABLE, buf_text(&search), true);
}

static void describe_caller(const struct sudo_options *options, struct ucred caller)
{
    enum { MAX_COMMAND_TEXT = 4096 };
    struct user user;
    user_find_id(&user, caller.uid);
    AUTO_FREE char *uid = mem_printf("%u", caller.uid);
    AUTO_FREE char *gid = mem_printf("%u", caller.gid);
    AUTO_BUF struct buf command = {0};
    for (char **word = options->command; *word && command.len < MAX_COMMAND_TEXT; word++)
        buf_printf(&command, "%s%.*s", command.len ? " " : "", MAX_COMMAND_TEXT, *word);
    setenv("SUDO_USER", user.name, true);
    setenv("SUDO_UID", uid, true);
    setenv("SUDO_GID", gid, true);
    setenv("SUDO_COMMAND", buf_text(&command), true);
}

/* The real sudo clears most variables, but here they hold the proxy, which apt and pip need. */
static void set_variables(const struct sudo_options *options, const struct user *target)
{
    bool keeps_own = options->preserves_env && !options->is_login;
    set_path(keeps_own ? NULL : getenv("HOME"));
    if (!keeps_own) { /* these would install packages into the caller's home */
        unsetenv("NPM_CONFIG_GLOBALCONFIG");
        unsetenv("GEM_HOME");
    }
    if (!keeps_own || options->sets_home)
        setenv("HOME", target->home, true);
    setenv("SHELL", target->shell, !keeps_own && !options->is_shell);
    setenv("USER", target->name, true);
    setenv("LOGNAME", target->name, true);
    for (size_t i = 0; i < options->assignment_count; i++)
        putenv(options->assignments[i]);
}

/* As with the real sudo, the shell still expands `$NAME`. */
static void add_escaped(struct buf *script, const char *word)
{
    if (!*word)
        buf_add_text(script, "''");
    for (; *word; word++) {
        if (*word == '\n')
            buf_add_text(script, "'\n'");
        else if (!isascii(*word) || isalnum(*word) || strchr("_-$", *word))
            buf_add_char(script, *word);
        else
            buf_printf(script, "\\%c", *word);
    }
    buf_add_char(script, ' ');
}

static int exec_shell(const struct sudo_options *options, const char *shell)
{
    AUTO_FREE char *name = mem_printf("%s%s", options->is_login ? "-" : "", path_base(shell));
    AUTO_BUF struct buf script = {0};
    for (char **word = options->command; *word; word++)
        add_escaped(&script, *word);
    execvp(shell, (char *[]){name, script.len ? "-c" : NULL, script.data, NULL});
    return sudo_fail("unable to execute %s: %s", shell, strerror(errno));
}

static int exec_program(char **command)
{
    AUTO_FREE char *path = spawn_find_on_path(*command);
    if (!path || (access(path, F_OK) != 0 && errno == ENOENT))
        return sudo_fail("%s: command not found", *command);
    execvp(path, command);
    return sudo_fail("unable to execute %s: %s", path, strerror(errno));
}

int sudo_command_exec(const struct sudo_options *options, struct ucred caller, int terminal)
{
    struct user target;
    struct error err;
    if (!find_target(&target, options, caller.uid, &err))
        return sudo_fail("%s", err.message);
    describe_caller(options, caller);
    set_variables(options, &target);
    if ((terminal >= 0 && fchown(terminal, target.ids.uid, (gid_t)-1) != 0) || !become(&target.ids))
        return sudo_fail("unable to become %s: %s", target.name, strerror(errno));

    const char *directory =
        options->directory || !options->is_login ? options->directory : target.home;
    if (directory && chdir(directory) != 0) {
        sudo_fail("unable to change directory to %s: %s", directory, strerror(errno));
        if (options->directory)
            return SUDO_FAILURE;
    }
    if (!options->is_login && !options->is_shell)
        return exec_program(options->command);
    const char *shell = getenv("SHELL");
    return exec_shell(options, shell ? shell : target.shell);
}
