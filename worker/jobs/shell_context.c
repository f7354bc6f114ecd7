#include "worker/jobs/shell_context.h"

#include "worker/session/contexts.h"

#define MAX_WORKDIR_BYTES 4095

/* A context is stored as a shell_context without `unset`, whose `set` has null for those. */
static json_object *load(struct job_run *job, bool *was_dropped)
{
    AUTO_JS json_object *state = contexts_get(job->session, job->spec.as.exec.context);
    *was_dropped = context_is_dropped(state);
    return state && !*was_dropped ? STEAL(state) : json_object_new_object();
}

void shell_context_compose(struct composer *composer)
{
    const struct exec_job *spec = &composer->job->spec.as.exec;
    bool was_dropped;
    AUTO_JS json_object *state = load(composer->job, &was_dropped);
    struct shell_context stored = shell_context_read(state);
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
    composer->exec->request.context = exec_keep(composer->exec, shell_context_write(&context));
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

void shell_context_report(struct job_run *job, const struct exec_reply *reply)
{
    bool was_dropped;
    json_object *state = load(job, &was_dropped);
    if (was_dropped)
        js_set_bool(job->outcome, "context_reset", true);
    if (reply->lost_workdir) {
        job_warn(job,
                 "the context's working directory %.1000s is gone, so the command started in %s",
                 js_str_or(state, "workdir", ""), job->exec->request.workdir);
        js_remove(state, "workdir");
    }
    if (job->spec.as.exec.command && !reply->context && !reply->stopped)
        job_warn(job, "the context did not keep what the command changed, as its shell was killed, "
                      "was replaced by exec, or left by exit with an EXIT trap of its own");

    struct shell_context changes = shell_context_read(reply->context);
    if (changes.workdir && bytes_of(changes.workdir).len <= MAX_WORKDIR_BYTES)
        js_set_str(state, "workdir", changes.workdir);
    else if (changes.workdir)
        job_warn(job, "the context did not keep the working directory, whose path is too long");
    apply_variables(job, state, &changes);
    if (!js_len(state))
        js_cleanup(&state);
    contexts_put(job, job->spec.as.exec.context, state);
}
