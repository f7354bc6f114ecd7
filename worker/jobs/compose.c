#include "worker/jobs/compose.h"

#include <math.h>
#include <string.h>

#include "lib/util/base64.h"
#include "proto/paths.h"

#define DEFAULT_TIMEOUT_SEC 30
#define OTHER_FIELDS_ROOM 1024
#define MAX_ESCAPE 6

struct rewriter rewriter_new(struct composer *composer)
{
    const struct job_run *job = composer->job;
    struct rewriter rewriter = {composer};
    JS_EACH (skill, job->catalog ? job->catalog->aliases : NULL)
        for (size_t i = 0; i < js_len(skill.value) && job_sees_skill(job, skill.key); i++) {
            rewriter.aliases = mem_grow(rewriter.aliases, rewriter.count, sizeof *rewriter.aliases);
            rewriter.aliases[rewriter.count++] = (struct alias){
                js_str_at(skill.value, i), skill.key, js_get(composer->active, skill.key)};
        }
    alias_sort(rewriter.aliases, rewriter.count);
    return rewriter;
}

void rewriter_free(struct rewriter *rewriter)
{
    json_object *outcome = rewriter->composer->job->outcome;
    if (!js_len(js_get(outcome, "rewritten")))
        js_remove(outcome, "rewritten");
    free(rewriter->aliases);
}

static const char *rewrite(struct rewriter *rewriter, const char *text, bool is_word,
                           struct error *err)
{
    AUTO_BUF struct buf out = {0};
    json_object *rewritten = js_array(rewriter->composer->job->outcome, "rewritten");
    if (!alias_rewrite(&out, text, is_word, rewriter->aliases, rewriter->count, rewritten, err))
        return NULL;
    return exec_keep_text(rewriter->composer->exec, buf_steal(&out));
}

const char *rewrite_word(struct rewriter *rewriter, const char *word, struct error *err)
{
    return rewrite(rewriter, word, true, err);
}

const char *rewrite_path(struct rewriter *rewriter, const char *base, const char *path,
                         struct error *err)
{
    const char *given = rewrite_word(rewriter, path ? path : "", err);
    if (!given)
        return NULL;
    const char *in_home = path_below(given, "~");
    return exec_keep_text(rewriter->composer->exec,
                          in_home ? path_resolve(WORKSPACE, in_home) : path_resolve(base, given));
}

static bool add_command(struct rewriter *rewriter, const struct program_spec *program,
                        struct error *err)
{
    struct exec *exec = rewriter->composer->exec;
    if (program->command) {
        exec->request.command = rewrite(rewriter, program->command, false, err);
        return exec->request.command;
    }
    exec->request.argv = exec_keep(exec, json_object_new_array());
    for (size_t i = 0; i < js_len(program->argv); i++) {
        const char *word = rewrite_word(rewriter, js_str_at(program->argv, i), err);
        if (!word)
            return false;
        js_push_str(exec->request.argv, word);
    }
    return true;
}

static bool require_active(const struct composer *composer, const char *skill, struct error *err)
{
    if (js_get(composer->active, skill))
        return true;
    AUTO_JS json_object *names = js_sorted_keys(composer->active);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        buf_add_item(&list, js_str_at(names, i));
    return error_set(
        err, ERROR_SKILL_NOT_ACTIVE,
        "skill \"%s\" is not active in this session: activate it first. Active are: %s", skill,
        list.len ? buf_text(&list) : "none");
}

static bool add_workdir(struct rewriter *rewriter, const struct program_spec *program,
                        struct error *err)
{
    struct exec *exec = rewriter->composer->exec;
    const char *skill = program->skill;
    if (skill && !require_active(rewriter->composer, skill, err))
        return false;
    AUTO_FREE char *base = skill ? path_join(SKILLS_ROOT, skill) : mem_strdup(WORKSPACE);
    exec->request.workdir = rewrite_path(rewriter, base, program->workdir, err);
    if (!exec->request.workdir)
        return false;

    const char *inside = path_below(exec->request.workdir, SKILLS_ROOT);
    exec->request.env_of =
        inside && *inside ? exec_keep_text(exec, mem_strndup(inside, strcspn(inside, "/"))) : skill;
    exec->request.workdir_must_exist = program->workdir_must_exist;
    if (program->workdir && path_below(program->workdir, "~")) /* the guest knows the user's home */
        exec->request.workdir = program->workdir;
    return !exec->request.env_of || require_active(rewriter->composer, exec->request.env_of, err);
}

void compose_environment(struct composer *composer, json_object *env)
{
    const struct profile *profile = composer->profile;
    struct exec_request *request = &composer->exec->request;
    request->cpus = (int64_t)ceil(profile->cpus);
    request->memory_mb = profile->memory_mb;
    request->env = env;
    composer->exec->profile_env = exec_keep(composer->exec, js_copy(profile->env));
    if (!js_len(profile->env) && !js_len(composer->env))
        return;
    request->env = exec_keep(composer->exec, json_object_new_object());
    const json_object *layers[] = {profile->env, composer->env, env};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        JS_EACH (variable, layers[i])
            js_copy_member(request->env, layers[i], variable.key);
}

bool compose_program(struct composer *composer, struct error *err)
{
    struct program_spec program = program_spec_read(composer->job->body);
    if (!program.workdir && !program.skill && composer->job->spec.type->kind == JOB_exec)
        program.workdir = composer->job->spec.as.exec.start_dir;
    AUTO_REWRITER struct rewriter rewriter = rewriter_new(composer);
    composer->exec->request.user = program.user;
    composer->exec->request.merge_output = program.merge_output;
    composer->exec->request.shell = composer->profile->shell;
    compose_environment(composer, program.env);
    return add_workdir(&rewriter, &program, err) && add_command(&rewriter, &program, err) &&
           compose_input(composer, "stdin", program.stdin, "text", err) &&
           compose_input(composer, "stdin_base64", program.stdin_base64, "base64", err);
}

void compose_timeout(struct composer *composer, double timeout_sec)
{
    const struct profile *profile = composer->profile;
    if (timeout_sec > profile->max_timeout_sec)
        job_warn(composer->job, "timeout_sec was lowered to %g, the limit of profile %s",
                 profile->max_timeout_sec, profile->name);
    double sec = MIN(timeout_sec > 0 ? timeout_sec : DEFAULT_TIMEOUT_SEC, profile->max_timeout_sec);
    composer->exec->request.timeout_ms = (int64_t)ceil(sec * 1000);
}

bool compose_input(struct composer *composer, const char *name, struct bytes data,
                   const char *encoding, struct error *err)
{
    if (!data.len)
        return true;
    if (!text_equal(encoding, "base64"))
        buf_add(&composer->exec->input, data.data, data.len);
    else if (!base64_decode(&composer->exec->input, data, err))
        return error_prefix(err, "field \"%s\"", name);
    return true;
}

void compose_input_blob(struct composer *composer, const char *id)
{
    composer->exec->input_blob = id;
    composer->exec->request.uploads = id;
}

void compose_output_blob(struct composer *composer)
{
    struct exec *exec = composer->exec;
    exec->stores_output = exec->request.stream = true;
    exec->request.transient = true; /* a join would miss some output, so it runs again instead */
}

int64_t compose_limit(struct job_run *job, const char *name, int64_t asked, int64_t fallback,
                      int64_t max)
{
    if (asked > max)
        job_warn(job, "%s was lowered to %lld, as no result could hold more", name, (long long)max);
    return MIN(asked < 0 ? fallback : asked, max);
}

int64_t compose_room(const struct job_run *job, bool base64)
{
    int64_t room = (int64_t)job_result_room(job) - OTHER_FIELDS_ROOM;
    return base64 ? room / 4 * 3 : room / MAX_ESCAPE;
}
