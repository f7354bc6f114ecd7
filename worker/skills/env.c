#include "worker/skills/env.h"

#include "lib/util/path.h"
#include "lib/util/token.h"
#include "worker/jobs/exec.h"
#include "worker/sandbox/sandbox.h"
#include "worker/sandbox/transfer.h"

#define QUOTED_BYTES 1400
#define NOT_FOUND 127
#define PARTLY_BUILT 3 /* as in build_env.py */

extern const char embedded_build_env_py[];

static json_object *build_request(const struct work *work, const char *python, const char *skill)
{
    char run[17];
    json_object *request = request_new("exec");
    js_set_str(request, "run", token_make(run, sizeof run));
    js_push_str(js_array(request, "argv"), python);
    js_push_str(js_array(request, "argv"), "-I");
    js_push_str(js_array(request, "argv"), "-");
    js_pushf(js_array(request, "argv"), WORKSPACE "/" SKILL_ENVS_DIR "/%s", skill);
    js_setf(request, "workdir", SKILLS_ROOT "/%s", skill);
    js_set_int(request, "timeout_ms", (int64_t)(work->worker->config->skill_env_sec * 1000));
    js_set_int(request, "limit", QUOTED_BYTES);
    return request;
}

/* The skill's other commands may not need the missing packages, so this one runs in the environment
 * as it is. The next command tries the build again. */
static void use_partial_env(struct work *work, const char *skill, const char *cause)
{
    work_warn(work, SCRIPT_REQUIREMENTS " of skill %s was not installed: %.*s", skill, QUOTED_BYTES,
              cause);
    js_setf(work->exec->request, "venv", WORKSPACE "/" SKILL_ENVS_DIR "/%s", skill);
    js_set_bool(work->exec->request, "skip_env_check", true);
}

bool skill_env_build(struct work *work, const char *skill, struct error *err)
{
    static const char *const pythons[] = {"python3", "python"};
    for (size_t i = 0; i < COUNT_OF(pythons); i++) {
        AUTO_JS json_object *request = build_request(work, pythons[i], skill);
        AUTO_TRANSFER struct transfer transfer = {.timeout_ms =
                                                      js_int(request, "timeout_ms", 0) + 15000};
        json_object *reply =
            transfer_open(&transfer, work, request, bytes_of(embedded_build_env_py), err)
                ? transfer_finish(&transfer, NULL, err)
                : NULL;
        if (!reply)
            return false;
        int64_t exit_code = js_int(reply, "exit_code", -1);
        if (exit_code == PARTLY_BUILT)
            use_partial_env(work, skill, buf_text(&transfer.raw));
        if (exit_code == 0 || exit_code == PARTLY_BUILT)
            return true;
        if (exit_code != NOT_FOUND)
            return error_set(err, ERROR_SKILL_ENV_FAILED,
                             "building the Python environment of skill %s %s: %.*s", skill,
                             js_str(reply, "stopped") ? "took over skill_env_sec" : "failed",
                             QUOTED_BYTES, buf_text(&transfer.raw));
    }
    return error_set(
        err, ERROR_SKILL_ENV_FAILED,
        "skill %s has a requirements.txt or pyproject.toml, but the sandbox has neither "
        "python3 nor python: use a profile that has one",
        skill);
}
