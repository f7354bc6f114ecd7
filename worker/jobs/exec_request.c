#include <math.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/transfer.h"
#include "worker/skills/alias.h"

#define DEFAULT_TIMEOUT_SEC 30
#define LIGHT_BYTES (64 * KIB)
#define LIGHT_COMPARISONS 1000000

bool exec_is_light(const struct work *work)
{
    return work->size <= LIGHT_BYTES &&
           work->size * js_len(work->catalog->aliases) <= LIGHT_COMPARISONS;
}

static void gather_aliases(struct composer *composer)
{
    const struct work *work = composer->work;
    JS_EACH (skill, work->catalog ? work->catalog->aliases : NULL)
        for (size_t i = 0; i < js_len(skill.value) && work_sees(work, skill.key); i++) {
            composer->aliases =
                mem_grow(composer->aliases, composer->alias_count, sizeof *composer->aliases);
            composer->aliases[composer->alias_count++] = (struct alias){
                js_str_at(skill.value, i), skill.key, js_get(work->session->active, skill.key)};
        }
    alias_sort(composer->aliases, composer->alias_count);
}

static char *rewrite(struct composer *composer, const char *text, bool word, struct error *err)
{
    AUTO_BUF struct buf out = {0};
    bool done = alias_rewrite(&out, text, word, composer->aliases, composer->alias_count,
                              composer->rewritten, err);
    return done ? buf_steal(&out) : NULL;
}

static bool add_program(struct composer *composer, struct error *err)
{
    const char *command = js_str(composer->work->job, "command");
    json_object *argv = js_get(composer->work->job, "argv");
    for (size_t i = 0; i < (command ? 1 : js_len(argv)); i++) {
        AUTO_FREE char *text =
            rewrite(composer, command ? command : js_str_at(argv, i), !command, err);
        if (!text)
            return false;
        if (command)
            js_set_str(composer->request, "command", text);
        else
            js_push_str(js_array(composer->request, "argv"), text);
    }
    return true;
}

static bool require_active(const struct work *work, const char *skill, struct error *err)
{
    if (js_get(work->session->active, skill))
        return true;
    AUTO_JS json_object *names = js_sorted_keys(work->session->active);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        buf_add_item(&list, js_str_at(names, i));
    return error_set(
        err, ERROR_SKILL_NOT_ACTIVE,
        "skill \"%s\" is not active in this session: activate it first. Active are: %s", skill,
        list.len ? buf_text(&list) : "none");
}

char *compose_word(struct composer *composer, const char *word, struct error *err)
{
    return rewrite(composer, word, true, err);
}

char *compose_path(struct composer *composer, const char *base, const char *path, struct error *err)
{
    AUTO_FREE char *given = compose_word(composer, path, err);
    const char *at_home = given ? path_below(given, "~") : NULL;
    return !given ? NULL : at_home ? path_resolve(WORKSPACE, at_home) : path_resolve(base, given);
}

static bool add_workdir(struct composer *composer, struct error *err)
{
    const struct work *work = composer->work;
    const char *skill = js_str(work->job, "skill");
    if (skill && !require_active(work, skill, err))
        return false;
    AUTO_FREE char *base = skill ? path_join(SKILLS_ROOT, skill) : mem_strdup(WORKSPACE);
    AUTO_FREE char *workdir =
        compose_path(composer, base, js_str_or(work->job, "workdir", ""), err);
    if (!workdir)
        return false;
    js_set_str(composer->request, "workdir", workdir);

    const char *inside = path_below(workdir, SKILLS_ROOT);
    AUTO_FREE char *owner =
        inside && *inside ? mem_strndup(inside, strcspn(inside, "/")) : mem_strdup(skill);
    if (owner)
        js_set_str(composer->request, "env_of", owner);
    return !owner || require_active(work, owner, err);
}

void exec_report_workdir(struct work *work, const json_object *reply)
{
    if (work->exec && js_bool(reply, "made_workdir"))
        work_warn(work, "the workdir %.1000s did not exist, and was made",
                  js_str_or(work->exec->request, "workdir", ""));
}

void compose_timeout(struct composer *composer)
{
    struct work *work = composer->work;
    const struct profile *profile = composer->profile;
    double timeout =
        js_number(work->job, "timeout_sec", MIN(DEFAULT_TIMEOUT_SEC, profile->max_timeout_sec));
    if (timeout > profile->max_timeout_sec)
        work_warn(work, "timeout_sec was lowered to %g, the limit of profile %s",
                  profile->max_timeout_sec, profile->name);
    js_set_int(composer->request, "timeout_ms",
               (int64_t)ceil(MIN(timeout, profile->max_timeout_sec) * 1000));
}

static bool add_input(struct exec *exec, json_object *job, struct error *err)
{
    struct bytes text = js_bytes(js_get(job, "stdin"));
    if (text.len)
        buf_add(&exec->input, text.data, text.len);
    return !js_get(job, "stdin_base64") ||
           base64_decode(&exec->input, js_bytes(js_get(job, "stdin_base64")), err);
}

bool compose_program(struct composer *composer, struct error *err)
{
    struct work *work = composer->work;
    js_set_str(composer->request, "shell", composer->profile->shell);
    js_copy_member(composer->request, work->job, "env");
    return add_workdir(composer, err) && add_program(composer, err) &&
           add_input(work->exec, work->job, err);
}

bool exec_compose(struct work *work, struct error *err)
{
    const struct session *session = work->session;
    const struct profile *profile = config_profile(work->worker->config, session->profile);
    if (!profile) /* a command that is only joined has its limits already */
        profile = work->worker->config->profiles;
    if (!work->exec)
        work->exec = mem_alloc(sizeof *work->exec);
    struct exec *exec = work->exec;
    exec->base64 = text_equal(js_str(work->job, "output_encoding"), "base64");
    buf_free(&exec->input);
    json_object_put(exec->request);
    json_object *request = exec->request = request_new("exec");

    js_setf(request, "run", "%s-%d", work->name, work->earlier_runs);
    if (js_len(session->active))
        js_set(request, "skills", json_object_new_object());
    JS_EACH (skill, session->active)
        js_set_str(js_get(request, "skills"), skill.key, js_str(skill.value, "doc"));

    AUTO_JS json_object *rewritten = json_object_new_array();
    struct composer composer = {work, profile, request, .rewritten = rewritten};
    gather_aliases(&composer);
    bool composed = work->type->compose(&composer, err);
    if (composed && js_len(rewritten))
        js_set(work->outcome, "rewritten", STEAL(rewritten));
    free(composer.aliases);
    return composed;
}

void exec_compose_join(struct work *work)
{
    struct error ignored; /* the skills may have changed since it started */
    if (!work->catalog)
        work->catalog = catalog_get(&work->worker->catalogs, work->session->tenant,
                                    work->catalog_revision, &ignored);
    if (!work->exec)
        exec_compose(work, &ignored);
    js_set_bool(work->exec->request, "join", true);
    buf_free(&work->exec->input);
}
