/* The code job. */
#include "lib/util/path.h"
#include "proto/paths.h"
#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"
#include "worker/jobs/program_output.h"
#include "worker/session/contexts.h"

#define OTHER_FIELDS_ROOM 4096
#define MIN_ANSWER_ROOM 2048
#define MAX_ANSWER_ROOM (4 * MIB) /* the loop parses it */

/* No word has a colon, so this is neither the name of a process nor that of a shell context. */
static char *interpreter_name(const struct code_job *spec, const char *user)
{
    AUTO_FREE char *name = context_name_for(spec->context ? spec->context : "default", user);
    return mem_printf("code:%s", name);
}

static int64_t answer_room(const struct job_run *job)
{
    int64_t room = (int64_t)job_result_room(job) - OTHER_FIELDS_ROOM;
    int64_t left = MAX(room - 2 * job->exec->request.limit, room / 2);
    return MIN(MAX(left, MIN_ANSWER_ROOM), MAX_ANSWER_ROOM);
}

/* A cell_request that lasts as long as the request. */
static json_object *cell_for(struct job_run *job, const char *user)
{
    const struct code_job *spec = &job->spec.as.code;
    AUTO_FREE char *name = interpreter_name(spec, user);
    AUTO_JS json_object *state = contexts_get(job->session, name);
    struct cell_request cell = {.name = name,
                                .has_variables = state,
                                .reset = spec->reset,
                                .close = spec->close,
                                .start_dir = spec->start_dir,
                                .json_outputs = spec->json_outputs,
                                .workdir = spec->workdir ? job->exec->request.workdir : NULL,
                                .env = spec->env,
                                .room = answer_room(job)};
    return exec_keep(job->exec, cell_request_write(&cell));
}

static bool compose(struct composer *composer, struct error *err)
{
    struct job_run *job = composer->job;
    const struct code_job *spec = &job->spec.as.code;
    struct exec *exec = composer->exec;
    compose_timeout(composer, spec->timeout_sec);
    compose_environment(composer, NULL);
    program_output_compose(composer, spec->output_limit, spec->stream);
    exec->request.user = spec->user;
    exec->request.workdir = WORKSPACE;
    if (spec->workdir && path_below(spec->workdir, "~")) { /* the guest knows the user's home */
        exec->request.workdir = spec->workdir;
    } else if (spec->workdir) {
        AUTO_REWRITER struct rewriter rewriter = rewriter_new(composer);
        exec->request.workdir = rewrite_path(&rewriter, WORKSPACE, spec->workdir, err);
    }

    exec->request.cell = cell_for(job, spec->user);
    if (spec->user)
        exec->request.if_default_user = exec_keep(
            exec, user_context_write(&(struct user_context){.cell = cell_for(job, NULL)}));
    if (spec->code)
        buf_add_text(&exec->input, spec->code);
    return exec->request.workdir;
}

static void set_exception(json_object *outcome, struct cell_exception exception)
{
    exception.name = exception.name ? exception.name : "";
    exception.message = exception.message ? exception.message : "";
    exception.traceback = exception.traceback ? exception.traceback : "";
    js_set(outcome, "exception", cell_exception_write(&exception));
    js_set_bool(outcome, "ok", false);
}

static void report_answer(struct job_run *job, struct bytes text)
{
    AUTO_JS json_object *message = js_parse(text);
    struct cell_answer answer = cell_answer_read(message);
    json_object *outputs = js_array(job->outcome, "outputs");
    for (size_t i = 0; i < js_len(answer.outputs); i++) {
        json_object *output = js_push_object(outputs);
        JS_EACH (form, js_at(answer.outputs, i))
            js_set_bytes(output, form.key, js_bytes(form.value));
    }
    if (answer.value_index >= 0 && (size_t)answer.value_index < js_len(outputs))
        js_set_int(job->outcome, "value_index", answer.value_index);
    if (answer.execution_count > 0)
        js_set_int(job->outcome, "execution_count", answer.execution_count);
    if (answer.exception)
        set_exception(job->outcome, cell_exception_read(answer.exception));
    for (size_t i = 0; i < js_len(answer.warnings); i++)
        job_warn(job, "%.1000s", js_str_at(answer.warnings, i));
}

static char *describe_death(const struct exec_reply *reply)
{
    if (reply->oom_killed)
        return mem_strdup("was killed for going beyond memory_mb");
    if (reply->signal > 0)
        return mem_printf("was killed by signal %lld", (long long)reply->signal);
    return mem_printf("exited with code %lld", (long long)reply->exit_code);
}

static void report_death(struct job_run *job, const json_object *message, bool has_run)
{
    struct exec_reply reply = exec_reply_read(message);
    reply_copy_exit(job->outcome, message);
    js_set_bool(job->outcome, "oom_killed", reply.oom_killed);
    AUTO_FREE char *cause = describe_death(&reply);
    AUTO_FREE char *text = mem_printf("the Python interpreter %s%s", cause,
                                      has_run ? ", and its variables are lost"
                                              : " before it could run the cell: see stderr");
    AUTO_FREE char *line = mem_printf("InterpreterDied: %s\n", text);
    set_exception(job->outcome, (struct cell_exception){
                                    .name = "InterpreterDied", .message = text, .traceback = line});
}

static void report_stop(struct job_run *job, const char *stopped, const struct cell_reply *cell)
{
    const char *effect = !cell->had_turn  ? "before it had its turn in the interpreter"
                         : !cell->has_run ? "before the interpreter had started it"
                         : cell->has_died ? "and as it would not be interrupted, its interpreter "
                                            "was killed and the variables are lost"
                                          : "and was interrupted. The variables are kept";
    if (text_equal(stopped, "timed_out"))
        error_set(&job->err, ERROR_TIMED_OUT, "the cell passed its \"timeout_sec\" of %g s, %s",
                  (double)job->exec->request.timeout_ms / 1000, effect);
    else
        error_set(&job->err, ERROR_CANCELLED, "the cell was cancelled, %s", effect);
}

static void report_context(struct job_run *job, const struct cell_reply *cell, bool is_default_user)
{
    js_set_bool(job->outcome, "context_reset", cell->was_reset);
    if (cell->evicted)
        job_warn(job,
                 "the interpreter %.400s was ended to make room, and its variables are lost: a "
                 "session has at most %d",
                 cell->evicted, MAX_INTERPRETERS);
    const struct code_job *spec = &job->spec.as.code;
    AUTO_FREE char *name = interpreter_name(spec, is_default_user ? NULL : spec->user);
    if (cell->had_turn || cell->was_closed)
        contexts_put(job, name,
                     cell->has_died || cell->was_closed ? NULL : json_object_new_object());
}

static void report(struct job_run *job, const json_object *message, struct bytes raw)
{
    struct exec_reply reply = exec_reply_read(message);
    struct cell_reply cell = cell_reply_read(reply.cell);
    program_output_report(job, message, &raw);
    js_set(job->outcome, "exception", NULL);
    raw.len = MIN(raw.len, (size_t)answer_room(job));
    report_answer(job, raw);
    if (cell.has_died)
        report_death(job, message, cell.has_run);
    if (reply.stopped)
        report_stop(job, reply.stopped, &cell);
    report_context(job, &cell, reply.is_default_user);
}

const struct job_handler code_handler = {.compose = compose, .report = report};
