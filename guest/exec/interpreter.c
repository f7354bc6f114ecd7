#include "guest/exec/interpreter.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/base/writers.h"
#include "guest/exec/environment.h"
#include "guest/exec/orphan_pipes.h"
#include "lib/util/spawn.h"
#include "lib/util/state.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_REPORT_BYTES 256
#define READ_BYTES ((size_t)(16 * KIB))

extern const char embedded_bootstrap_py[];
extern const char embedded_boxfleet_driver_py[];
extern const char embedded_boxfleet_executor_py[];
extern const char embedded_boxfleet_idle_py[];
extern const char embedded_boxfleet_imports_py[];
extern const char embedded_boxfleet_ipython_py[];
extern const char embedded_boxfleet_json_py[];
extern const char embedded_boxfleet_matplotlib_py[];
extern const char embedded_boxfleet_outputs_py[];

#define AFTER_CELL (STATE_BIT(INTERPRETER_IDLE) | STATE_BIT(INTERPRETER_RETIRED))

static const struct state states[] = {
    [INTERPRETER_IDLE] = {"idle", STATE_BIT(INTERPRETER_RUNNING) | STATE_BIT(INTERPRETER_RETIRED)},
    [INTERPRETER_RUNNING] = {"running",
                             STATE_BIT(INTERPRETER_ANSWERED) | STATE_BIT(INTERPRETER_RETIRED)},
    [INTERPRETER_ANSWERED] = {"answered", AFTER_CELL},
    [INTERPRETER_RETIRED] = {"retired", 0},
};

static TAILQ_HEAD(, interpreter) interpreters = TAILQ_HEAD_INITIALIZER(interpreters);

/* The body may free the current one. */
#define INTERPRETERS_EACH(self)                                                                    \
    for (struct interpreter *self = TAILQ_FIRST(&interpreters), *next;                             \
         self && (next = TAILQ_NEXT(self, link), true); self = next)

static void set_dormant(struct interpreter *self, bool is_dormant)
{
    writers_set_dormant(self->dormant_pid, false);
    self->dormant_pid = is_dormant ? child_pid(&self->child) : 0;
    writers_set_dormant(self->dormant_pid, true);
}

static void set_state(struct interpreter *self, enum interpreter_state state)
{
    state_check_move(states, self->state, state);
    self->state = state;
    if (state == INTERPRETER_RUNNING || state == INTERPRETER_RETIRED)
        set_dormant(self, false);
}

static void interpreter_free(struct interpreter *self)
{
    child_release(&self->child);
    fd_close(&self->socket);
    for (size_t i = 0; i < 2; i++)
        orphan_pipes_adopt(self->outputs[i]);
    json_object_put(self->env);
    json_object_put(self->variables);
    buf_free(&self->unsent);
    buf_free(&self->received);
    buf_free(&self->answer);
    free(self);
}

struct interpreter *interpreter_named(const char *name)
{
    INTERPRETERS_EACH(self)
    if (self->state != INTERPRETER_RETIRED && text_equal(self->child.name, name))
        return self;
    return NULL;
}

bool interpreters_are_full(void)
{
    size_t count = 0;
    INTERPRETERS_EACH(self)
    count += self->state != INTERPRETER_RETIRED;
    return count >= MAX_INTERPRETERS;
}

struct interpreter *interpreter_oldest_idle(void)
{
    INTERPRETERS_EACH(self)
    if (self->state == INTERPRETER_IDLE)
        return self;
    return NULL;
}

/* A new object with the variables that a command would get. */
static json_object *variables_of(const struct exec_request *request)
{
    struct user user;
    struct error ignored; /* preflight has reported it */
    bool has_user = identity_has_root() && user_of_job(&user, request->user, &ignored);
    return environment_of(request, has_user ? &user : NULL);
}

/* Returns a new string. */
static char *find_python(const json_object *variables, struct error *err)
{
    const char *search = js_str_or(variables, "PATH", FALLBACK_PATH);
    char *python = spawn_find("python3", search);
    if (!python && !(python = spawn_find("python", search)))
        error_set(err, ERROR_NOT_FOUND,
                  "a code job needs Python, and the sandbox has neither python3 nor python on its "
                  "PATH (%.1000s): use an image that has it, or an exec job",
                  search);
    return python;
}

static bool open_fds(struct interpreter *self, struct error *err)
{
    int ends[2];
    for (int i = 0; i < 2; i++) {
        if (!pipe_open(ends, 0, err))
            return false;
        self->outputs[i] = ends[0];
        self->child.fds[JOB_STDOUT + i] = ends[1];
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_system(err, "making a socket");
    self->socket = ends[0];
    self->child.fds[JOB_STDIN] = ends[1];
    return true;
}

/* For bootstrap.py. On the command line, they would match many a job's `pkill -f`. */
static void add_modules(struct buf *out)
{
    static const char *const modules[][2] = {
        {"driver", embedded_boxfleet_driver_py},   {"executor", embedded_boxfleet_executor_py},
        {"idle", embedded_boxfleet_idle_py},       {"imports", embedded_boxfleet_imports_py},
        {"ipython", embedded_boxfleet_ipython_py}, {"matplotlib", embedded_boxfleet_matplotlib_py},
        {"outputs", embedded_boxfleet_outputs_py}, {"json", embedded_boxfleet_json_py},
    };
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        buf_printf(out, "%s%s\n%s", i ? "\f" : "", modules[i][0], modules[i][1]);
}

/* -u also makes the standard output of C code unbuffered. */
static json_object *program_request(json_object *message, const char *python, size_t module_bytes)
{
    struct exec_request request = exec_request_read(message);
    AUTO_JS json_object *argv = json_object_new_array();
    js_push_str(argv, python);
    js_push_str(argv, "-uc");
    js_push_str(argv, embedded_bootstrap_py);
    js_pushf(argv, "%zu", module_bytes);
    request.process = cell_request_read(request.cell).name;
    request.argv = argv;
    request.workdir = WORKSPACE;
    request.timeout_ms = 0;
    request.cell = NULL;
    return exec_request_write(&request);
}

struct interpreter *interpreter_start(json_object *message, struct error *err)
{
    struct exec_request request = exec_request_read(message);
    AUTO_JS json_object *variables = variables_of(&request);
    AUTO_FREE char *python = find_python(variables, err);
    if (!python)
        return NULL;
    struct interpreter *self = mem_alloc(sizeof *self);
    *self = (struct interpreter){.child = NO_CHILD, .outputs = {-1, -1}, .socket = -1};
    self->env = js_copy(request.env);
    self->variables = STEAL(variables);
    add_modules(&self->unsent);
    AUTO_JS json_object *program = program_request(message, python, self->unsent.len);
    if (!open_fds(self, err) || !child_start(&self->child, program, err)) {
        interpreter_free(self);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&interpreters, self, link);
    return self;
}

static void send_some(struct interpreter *self)
{
    struct buf *unsent = &self->unsent;
    ssize_t len = send(self->socket, unsent->data, unsent->len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (len > 0)
        buf_consume(unsent, (size_t)len);
    else if (errno != EAGAIN)
        fd_close(&self->socket);
    if (!unsent->len)
        buf_free(unsent);
}

/* After the session's `env` has changed. Those that are gone are null. */
static void add_changed_variables(struct interpreter *self, const struct exec_request *request,
                                  json_object *changes)
{
    json_object *variables = variables_of(request);
    JS_EACH (old, self->variables)
        if (!js_get(variables, old.key))
            js_set(changes, old.key, NULL);
    JS_EACH (variable, variables)
        if (!json_object_equal(variable.value, js_get(self->variables, variable.key)))
            js_copy_member(changes, variables, variable.key);
    js_remove(changes, "PWD");
    js_replace(&self->variables, variables);
    js_replace(&self->env, js_copy(request->env));
}

void interpreter_run(struct interpreter *self, const struct exec_request *request,
                     struct bytes code)
{
    set_state(self, INTERPRETER_RUNNING);
    child_begin_writing(&self->child);
    TAILQ_REMOVE(&interpreters, self, link);
    TAILQ_INSERT_TAIL(&interpreters, self, link);

    AUTO_JS json_object *header = js_copy(request->cell);
    if (!json_object_equal(request->env, self->env))
        add_changed_variables(self, request, js_object(header, "changed_env"));
    js_set_int(header, "size", (int64_t)code.len);
    buf_printf(&self->unsent, "%s\n", js_text(header).data);
    buf_add(&self->unsent, code.data, code.len);
    self->max_answer_bytes = (size_t)cell_request_read(request->cell).room;
    send_some(self);
}

/* The guest keeps the interpreter's end of the socket open, and so sees what is left in it. */
bool interpreter_has_read_cell(const struct interpreter *self)
{
    int unread = 0;
    ioctl(self->child.fds[JOB_STDIN], FIONREAD, &unread);
    return !unread && !self->unsent.len;
}

void interpreter_release(struct interpreter *self)
{
    buf_free(&self->answer);
    set_state(self, self->child.state == CHILD_ENDED ? INTERPRETER_RETIRED : INTERPRETER_IDLE);
}

void interpreter_retire(struct interpreter *self)
{
    assert(self->state == INTERPRETER_IDLE);
    set_state(self, INTERPRETER_RETIRED);
    if (self->child.state == CHILD_ENDED)
        return;
    child_begin_writing(&self->child); /* closing its files may change them */
    child_kill(&self->child);
}

/* A cell has written to the socket, so nothing more that comes from it can be understood. */
static void abandon(struct interpreter *self)
{
    fd_close(&self->socket);
    buf_free(&self->received);
    if (self->child.state != CHILD_ENDED)
        child_kill(&self->child);
}

static void on_report(struct interpreter *self, struct interpreter_report report, struct bytes data)
{
    bool is_answer = data.len && self->state == INTERPRETER_RUNNING;
    if (is_answer) {
        set_state(self, INTERPRETER_ANSWERED);
        buf_add(&self->answer, data.data, data.len);
        child_end_writing(&self->child, !report.is_dormant || report.has_open_files);
    }
    if (self->state == INTERPRETER_ANSWERED || self->state == INTERPRETER_IDLE)
        set_dormant(self, report.is_dormant);
}

/* False if no whole message has come. */
static bool take_message(struct interpreter *self)
{
    struct bytes all = buf_bytes(&self->received);
    const char *end = all.len ? memchr(all.data, '\n', MIN(all.len, MAX_REPORT_BYTES)) : NULL;
    if (!end && all.len < MAX_REPORT_BYTES)
        return false;
    size_t line_len = end ? (size_t)(end - all.data) + 1 : 0;
    AUTO_JS json_object *line = end ? js_parse((struct bytes){all.data, line_len - 1}) : NULL;
    struct interpreter_report report = interpreter_report_read(line);
    if (!line || (size_t)report.size > self->max_answer_bytes) {
        abandon(self);
        return false;
    }
    if (all.len - line_len < (size_t)report.size)
        return false;
    on_report(self, report, (struct bytes){all.data + line_len, (size_t)report.size});
    buf_consume(&self->received, line_len + (size_t)report.size);
    return true;
}

static void receive_some(struct interpreter *self)
{
    char block[READ_BYTES];
    ssize_t len = recv(self->socket, block, sizeof block, MSG_DONTWAIT);
    if (len > 0)
        buf_add(&self->received, block, (size_t)len);
    else if (len == 0 || errno != EAGAIN)
        abandon(self);
    while (take_message(self))
        continue;
    if (!self->received.len)
        buf_free(&self->received);
}

static bool discards_output(const struct interpreter *self)
{
    return self->state == INTERPRETER_IDLE || self->state == INTERPRETER_RETIRED;
}

void interpreters_watch(struct poller *poller)
{
    INTERPRETERS_EACH(self)
    {
        poller_add(poller, self->socket, self->unsent.len ? POLLIN | POLLOUT : POLLIN);
        for (size_t i = 0; i < 2 && discards_output(self); i++)
            poller_add(poller, self->outputs[i], POLLIN);
        if (self->child.state == CHILD_ENDED && discards_output(self))
            poller_wake_at(poller, 0);
    }
}

static void serve(struct interpreter *self, const struct poller *poller)
{
    if (poller_is_ready(poller, self->socket) && self->unsent.len)
        send_some(self);
    if (poller_is_ready(poller, self->socket))
        receive_some(self);
    char ignored[READ_BYTES];
    for (size_t i = 0; i < 2 && discards_output(self); i++)
        if (poller_is_ready(poller, self->outputs[i]) &&
            read(self->outputs[i], ignored, sizeof ignored) == 0)
            fd_close(&self->outputs[i]);
}

void interpreters_serve(const struct poller *poller)
{
    INTERPRETERS_EACH(self)
    {
        serve(self, poller);
        if (self->child.state != CHILD_ENDED || !discards_output(self))
            continue;
        set_dormant(self, false);
        TAILQ_REMOVE(&interpreters, self, link);
        interpreter_free(self);
    }
}
