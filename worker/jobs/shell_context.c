#include "worker/jobs/shell_context.h"

#include "lib/util/text.h"
#include "worker/session/contexts.h"

#define MAX_WORKDIR_BYTES 4095

/* A context is stored as a shell_context without `unset`, whose `set` has null for those. */
static json_object *load(struct job_run *job, const char *name)
{
    json_object *state = job->spec.as.exec.reset ? NULL : contexts_get(job->session, name);
    return state ? state : json_object_new_object();
}

/* A shell_context that lasts as long as the request. */
static json_object *context_for(struct composer *composer, const char *user)
{
    const struct exec_job *spec = &composer->job->spec.as.exec;
    AUTO_FREE char *name = context_name_for(spec->context, user);
    if (!js_get(composer->exec->contexts, name))
        js_set(composer->exec->contexts, name, load(composer->job, name));
    struct shell_context stored = shell_context_read(js_get(composer->exec->contexts, name));
    AUTO_JS json_object *set = json_object_new_object();
    AUTO_JS json_object *unset = json_object_new_array();
    JS_EACH (variable, stored.set) {
        if (js_get(spec->env, variable.key))
            continue;
        if (variable.value)
            js_copy_member(set, stored.set, variable.key);
        else
            js_push_str(unset, variable.key);
    }
    struct shell_context context = {.workdir = spec->workdir || spec->skill ? NULL : stored.workdir,
                                    .set = set,
                                    .unset = unset};
    return exec_keep(composer->exec, shell_context_write(&context));
}

void shell_context_compose(struct composer *composer)
{
    struct exec *exec = composer->exec;
    const char *user = composer->job->spec.as.exec.user;
    if (!exec->contexts || !composer->job->lost_runs)
        js_replace(&exec->contexts, json_object_new_object());
    exec->request.context = context_for(composer, user);
    if (user)
        exec->request.if_default_user = exec_keep(
            exec,
            user_context_write(&(struct user_context){.context = context_for(composer, NULL)}));
}

/* A new string: the name of the context that the guest has used. */
static char *used_name(const struct job_run *job, const struct exec_reply *reply)
{
    const struct exec_job *spec = &job->spec.as.exec;
    return context_name_for(spec->context, reply->is_default_user ? NULL : spec->user);
}

static void apply_variables(struct job_run *job, json_object *state,
                            const struct shell_context *changes)
{
    if (!js_len(changes->set) && !js_len(changes->unset))
        return;
    AUTO_JS json_object *set = js_copy(js_get(state, "set"));
    if (!set)
        set = json_object_new_object();
    JS_EACH (variable, changes->set)
        js_set_str(set, variable.key, js_str_or(changes->set, variable.key, ""));
    for (size_t i = 0; i < js_len(changes->unset); i++)
        js_set(set, js_str_at(changes->unset, i), NULL);
    if (js_size(set) <= MAX_CONTEXT_BYTES)
        js_set(state, "set", STEAL(set));
    else
        job_warn(job,
                 "the context did not keep the command's changes to variables, as they would "
                 "take over %zu KiB: keep large values in files",
                 MAX_CONTEXT_BYTES / (size_t)KIB);
}

static bool is_too_long(const char *workdir)
{
    return workdir && bytes_of(workdir).len > MAX_WORKDIR_BYTES;
}

void shell_context_report(struct job_run *job, const struct exec_reply *reply)
{
    AUTO_FREE char *name = used_name(job, reply);
    const json_object *start = js_get(job->exec->contexts, name);
    if (context_is_dropped(start))
        js_set_bool(job->outcome, "context_reset", true);
    if (reply->lost_workdir)
        job_warn(job,
                 "the context's working directory %.1000s is gone, so the command started in %s",
                 js_str_or(start, "workdir", ""), job->exec->request.workdir);
    if (job->spec.as.exec.command && !reply->context && !reply->stopped)
        job_warn(job, "the context did not keep what the command changed, as its shell was killed, "
                      "was replaced by exec, or left by exit with an EXIT trap of its own");
    if (is_too_long(shell_context_read(reply->context).workdir))
        job_warn(job, "the context did not keep the working directory, whose path is too long");
}

void shell_context_commit(struct job_run *job, const struct exec_reply *reply)
{
    AUTO_FREE char *name = used_name(job, reply);
    json_object *state = load(job, name);
    if (context_is_dropped(state)) {
        js_set_bool(job->outcome, "context_reset", true);
        js_replace(&state, json_object_new_object());
    }
    const char *started_in = js_str(js_get(job->exec->contexts, name), "workdir");
    if (reply->lost_workdir && text_equal(js_str(state, "workdir"), started_in))
        js_remove(state, "workdir");
    struct shell_context changes = shell_context_read(reply->context);
    if (changes.workdir && !is_too_long(changes.workdir))
        js_set_str(state, "workdir", changes.workdir);
    apply_variables(job, state, &changes);
    if (!js_len(state))
        js_cleanup(&state);
    contexts_put(job, name, state);
}
