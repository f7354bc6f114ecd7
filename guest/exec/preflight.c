#include "guest/exec/preflight.h"

#include <errno.h>
#include <string.h>

#include "guest/base/fds.h"
#include "guest/fs/file/resolved_path.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_INCLUDED 32 /* as in build_env.py */

static bool add_file(struct buf *out, const char *dir, const char *skill, const char *name)
{
    AUTO_FREE char *path = mem_printf(WORKSPACE "/%s/%s/%s", dir, skill, name);
    return resolved_path_read(path, out, 4 * MIB);
}

/* The files that the requirements named with -r or -c, which the build listed in `.included`. */
static void add_included(struct buf *out, const char *skill)
{
    AUTO_BUF struct buf list = {0};
    if (!add_file(&list, SKILL_ENVS_DIR, skill, ".included") || !list.len)
        return;
    char *rest = list.data;
    for (int i = 0; rest && i < MAX_INCLUDED; i++) {
        buf_add_char(out, '\0');
        add_file(out, SKILLS_DIR, skill, strsep(&rest, "\n"));
    }
}

/* A finished environment holds a copy of the files that it was built from, with a NUL between
 * them. worker/skills/build_env.py writes it last. False if it is stale. */
static bool check_env(int workspace, const char *skill, json_object *message)
{
    AUTO_BUF struct buf inputs = {0};
    bool has_requirements = add_file(&inputs, SKILLS_DIR, skill, "requirements.txt");
    buf_add_char(&inputs, '\0');
    has_requirements |= add_file(&inputs, SKILLS_DIR, skill, "pyproject.toml");
    AUTO_BUF struct buf of_scripts = {0};
    add_file(&of_scripts, SKILLS_DIR, skill, SCRIPT_REQUIREMENTS);
    if (of_scripts.len) {
        buf_add_char(&inputs, '\0');
        buf_add(&inputs, of_scripts.data, of_scripts.len);
    } else if (!has_requirements) {
        return true;
    }
    add_included(&inputs, skill);

    AUTO_BUF struct buf built = {0};
    AUTO_FREE char *python = mem_printf(SKILL_ENVS_DIR "/%s/bin/python", skill);
    if (!fs_is_file(workspace, python) || !add_file(&built, SKILL_ENVS_DIR, skill, ".built-from") ||
        built.len != inputs.len || memcmp(built.data, inputs.data, built.len) != 0)
        return false;
    js_setf(message, "venv", WORKSPACE "/" SKILL_ENVS_DIR "/%s", skill);
    return true;
}

/* Returns NULL if no skill is missing. */
static json_object *find_missing(int workspace, const json_object *skills)
{
    AUTO_JS json_object *missing = json_object_new_array();
    JS_EACH (skill, skills) {
        AUTO_FREE char *doc =
            mem_printf(SKILLS_DIR "/%s/%s", skill.key, js_bytes(skill.value).data);
        if (!fs_is_file(workspace, doc))
            js_push_str(missing, skill.key);
    }
    return js_len(missing) ? STEAL(missing) : NULL;
}

/* The kernel must not follow its links here, as they may lead to the guest's descriptors. With "/."
 * the rule for links in /tmp is left to the job's own chdir, which has the job's user. */
static bool make_workdir(const char *path, bool must_exist, bool *was_made, struct error *err)
{
    AUTO_FREE char *inside = mem_printf("%s/.", path);
    AUTO_RESOLVED_PATH struct resolved_path dir = NO_RESOLVED_PATH;
    if (!resolved_path_resolve(&dir, inside, must_exist ? RESOLVE_EXISTING : RESOLVE_NEW, err))
        return false;
    *was_made = !dir.exists;
    if (dir.exists)
        return S_ISDIR(dir.status.st_mode) ||
               error_set(err, ERROR_INVALID_JOB, "%.1000s is not a directory", path);
    if (must_exist)
        return error_set(err, ERROR_INVALID_JOB, "%.1000s does not exist", path);
    return mkdirat(dir.dir, dir.name, 0755) == 0 || errno == EEXIST ||
           error_system(err, "creating the directory %.1000s", path);
}

static bool find_user(json_object *message, struct user *user, struct error *err)
{
    struct exec_request request = exec_request_read(message);
    user->ids.uid = identity_default_user();
    user->ids.gid = identity_default_group();
    const char *in_home = request.workdir ? path_below(request.workdir, "~") : NULL;
    if ((request.user || in_home) && !user_of_job(user, request.user, err))
        return false;
    if (in_home) {
        AUTO_FREE char *workdir = path_resolve(user->home, in_home);
        js_set_str(message, "workdir", workdir);
    }
    if (user->ids.uid == identity_default_user()) {
        js_copy_member(message, request.if_default_user, "context");
        js_copy_member(message, request.if_default_user, "cell");
    }
    js_remove(message, "if_default_user");
    return true;
}

bool preflight(json_object *message, struct user *user, struct exec_reply *reply, struct error *err)
{
    if (!find_user(message, user, err))
        return false;
    struct exec_request request = exec_request_read(message);
    if (!workspace_reclaim() || request.skills) {
        AUTO_FD int workspace = workspace_open(err);
        if (workspace < 0)
            return false;
        reply->missing = find_missing(workspace, request.skills);
        if (!reply->missing && request.env_of && !request.skip_env_check)
            reply->stale_env = !check_env(workspace, request.env_of, message);
    }
    if (reply->missing || reply->stale_env || !request.workdir ||
        text_equal(request.workdir, WORKSPACE))
        return true;
    AUTO_IDENTITY bool is_borrowed = identity_borrow(user->ids.uid, user->ids.gid);
    if (make_workdir(request.workdir, request.workdir_must_exist, &reply->made_workdir, err))
        return true;
    error_prefix(err, "field \"workdir\" must be a directory that exists%s",
                 request.workdir_must_exist ? "" : " or can be made");
    if (err->code != ERROR_DISK_FULL)
        err->code = ERROR_INVALID_JOB;
    return false;
}
