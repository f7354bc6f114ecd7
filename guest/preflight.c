#include "guest/preflight.h"

#include <string.h>

#include "base/fs.h"
#include "proto/path.h"
#include "proto/text.h"

static bool add_file(struct buf *out, int workspace, const char *folder, const char *skill,
                     const char *name)
{
    AUTO_FREE char *path = mem_printf("%s/%s/%s", folder, skill, name);
    return fs_is_file(workspace, path) && fs_read_file(workspace, path, out, 4 * MIB);
}

/* A finished environment holds a copy of the files that it was built from, with a NUL between
 * them. worker/skill/build_env.py writes it last. */
static void check_env(int workspace, const char *skill, json_object *request, json_object *needs)
{
    AUTO_BUF struct buf wanted = {0};
    bool has_requirements = add_file(&wanted, workspace, SKILLS_DIR, skill, "requirements.txt");
    buf_add_char(&wanted, '\0');
    if (!add_file(&wanted, workspace, SKILLS_DIR, skill, "pyproject.toml") && !has_requirements)
        return;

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
    if (!js_len(needs) && js_str(request, "env_of"))
        check_env(workspace, js_str(request, "env_of"), request, needs);
    return true;
}

bool preflight(json_object *request, json_object *needs, struct error *err)
{
    bool is_there = workspace_reclaim();
    if ((!is_there || js_get(request, "skills")) && !check_skills(request, needs, err))
        return false;
    const char *workdir = js_str_or(request, "workdir", WORKSPACE);
    if (js_len(needs) || text_equal(workdir, WORKSPACE) || fs_make_dirs(workdir, 0755, err))
        return true;
    error_prefix(err, "field \"workdir\" must be a folder that exists or can be made");
    return error_blame(err, ERROR_INVALID_JOB);
}
