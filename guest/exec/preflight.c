#include "guest/exec/preflight.h"

#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define MAX_INCLUDED 32 /* as in build_env.py */

static bool add_file(struct buf *out, int workspace, const char *folder, const char *skill,
                     const char *name)
{
    AUTO_FREE char *path = mem_printf("%s/%s/%s", folder, skill, name);
    return fs_is_file(workspace, path) && fs_read_file(workspace, path, out, 4 * MIB);
}

/* The files that the requirements named with -r or -c, which the build listed in `.included`. */
static void add_included(struct buf *out, int workspace, const char *skill)
{
    AUTO_BUF struct buf list = {0};
    if (!add_file(&list, workspace, SKILL_ENVS_DIR, skill, ".included") || !list.len)
        return;
    char *rest = list.data;
    for (int i = 0; rest && i < MAX_INCLUDED; i++) {
        buf_add_char(out, '\0');
        add_file(out, workspace, SKILLS_DIR, skill, strsep(&rest, "\n"));
    }
}

/* A finished environment holds a copy of the files that it was built from, with a NUL between
 * them. worker/skills/build_env.py writes it last. */
static void check_env(int workspace, const char *skill, json_object *request, json_object *needs)
{
    AUTO_BUF struct buf wanted = {0};
    bool has_requirements = add_file(&wanted, workspace, SKILLS_DIR, skill, "requirements.txt");
    buf_add_char(&wanted, '\0');
    has_requirements |= add_file(&wanted, workspace, SKILLS_DIR, skill, "pyproject.toml");
    AUTO_BUF struct buf of_scripts = {0};
    add_file(&of_scripts, workspace, SKILLS_DIR, skill, SCRIPT_REQUIREMENTS);
    if (of_scripts.len) {
        buf_add_char(&wanted, '\0');
        buf_add(&wanted, of_scripts.data, of_scripts.len);
    } else if (!has_requirements) {
        return;
    }
    add_included(&wanted, workspace, skill);

    AUTO_BUF struct buf built = {0};
    AUTO_FREE char *python = mem_printf(SKILL_ENVS_DIR "/%s/bin/python", skill);
    if (fs_is_file(workspace, python) &&
        add_file(&built, workspace, SKILL_ENVS_DIR, skill, ".built-from") &&
        built.len == wanted.len && memcmp(built.data, wanted.data, built.len) == 0)
        js_setf(request, "venv", WORKSPACE "/" SKILL_ENVS_DIR "/%s", skill);
    else
        js_set_bool(needs, "stale_env", true);
}

static bool check_skills(json_object *request, json_object *needs, struct error *err)
{
    AUTO_FD int workspace = workspace_open(err);
    if (workspace < 0)
        return false;
    JS_EACH (skill, js_get(request, "skills")) {
        AUTO_FREE char *doc =
            mem_printf(SKILLS_DIR "/%s/%s", skill.key, js_bytes(skill.value).data);
        if (!fs_is_file(workspace, doc))
            js_push_str(js_array(needs, "missing"), skill.key);
    }
    if (!js_len(needs) && js_str(request, "env_of") && !js_bool(request, "skip_env_check"))
        check_env(workspace, js_str(request, "env_of"), request, needs);
    return true;
}

bool preflight(json_object *request, json_object *needs, struct error *err)
{
    bool is_there = workspace_reclaim();
    if ((!is_there || js_get(request, "skills")) && !check_skills(request, needs, err))
        return false;
    const char *workdir = js_str_or(request, "workdir", WORKSPACE);
    if (js_len(needs) || text_equal(workdir, WORKSPACE))
        return true;
    js_set_bool(request, "made_workdir", !fs_exists(AT_FDCWD, workdir));
    if (fs_make_dirs(workdir, 0755, err))
        return true;
    error_prefix(err, "field \"workdir\" must be a folder that exists or can be made");
    return error_blame(err, ERROR_INVALID_JOB);
}
