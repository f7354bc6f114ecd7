#include "worker/skills/env.h"

#include "lib/util/token.h"
#include "proto/paths.h"
#include "proto/result.h"

#define QUOTED_BYTES 1400
#define KILL_MS 15000 /* for the guest to stop a build that timed out */
#define NOT_FOUND 127
#define PARTLY_BUILT 3 /* as in build_env.py */

extern const char embedded_build_env_py[];

static json_object *build_request(const char *python, const char *skill, json_object *env,
                                  int64_t timeout_ms)
{
    char run[17];
    AUTO_JS json_object *argv = json_object_new_array();
    js_push_str(argv, python);
    js_push_str(argv, "-I");
    js_push_str(argv, "-");
    js_pushf(argv, WORKSPACE "/" SKILL_ENVS_DIR "/%s", skill);
    AUTO_FREE char *workdir = path_join(SKILLS_ROOT, skill);
    return GUEST_REQUEST(exec, .run = token_make(run, sizeof run), .group = "env", .argv = argv,
                         .workdir = workdir, .env = env, .timeout_ms = timeout_ms,
                         .limit = QUOTED_BYTES);
}

bool skill_env_build(struct context *context, struct sandbox *sandbox, const char *skill,
                     json_object *env, json_object *outcome, bool *is_partial, struct error *err)
{
    static const char *const pythons[] = {"python3", "python"};
    int64_t timeout_ms = (int64_t)(context->services->config->skill_env_sec * 1000);
    for (size_t i = 0; i < COUNT_OF(pythons); i++) {
        AUTO_TRANSFER struct transfer transfer = {context, sandbox, timeout_ms + KILL_MS,
                                                  bytes_of(embedded_build_env_py)};
        if (!transfer_open(&transfer, build_request(pythons[i], skill, env, timeout_ms), err) ||
            !transfer_finish(&transfer, NULL, err))
            return false;
        struct exec_reply reply = exec_reply_read(transfer.reply);
        *is_partial = reply.exit_code == PARTLY_BUILT;
        if (*is_partial)
            outcome_warn(outcome, SCRIPT_REQUIREMENTS " of skill %s was not installed: %.*s", skill,
                         QUOTED_BYTES, buf_text(&transfer.raw));
        if (reply.exit_code == 0 || *is_partial)
            return true;
        if (reply.exit_code != NOT_FOUND)
            return error_set(err, ERROR_SKILL_ENV_FAILED,
                             "building the Python environment of skill %s %s: %.*s", skill,
                             reply.stopped ? "took over skill_env_sec" : "failed", QUOTED_BYTES,
                             buf_text(&transfer.raw));
    }
    return error_set(
        err, ERROR_SKILL_ENV_FAILED,
        "skill %s has a requirements.txt or pyproject.toml, but the sandbox has neither "
        "python3 nor python: use a profile that has one",
        skill);
}
