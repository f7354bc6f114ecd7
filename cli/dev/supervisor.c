#include "cli/dev/supervisor.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/spawn.h"

#define RESTART_MS 500
#define SECOND_TERM_MS 3000 /* a second SIGTERM ends a daemon's drain */
#define KILL_MS 15000
#define TICK_MS 100

struct child {
    char *name;
    char *path;
    json_object *argv;
    int rank;
    pid_t pid;        /* 0 while it is not running */
    int64_t since_ms; /* when it died, or was asked to stop */
    int signals;      /* SIGTERMs sent */
};

struct children {
    struct child *all;
    size_t count;
    struct watch *sigchld;
    struct watch *timer;
    const char *casualty;
    int stops; /* calls of children_stop */
    loop_fn *on_end;
    void *arg;
};

static bool die_with_parent(void *arg)
{
    (void)arg;
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

static bool start(struct child *child, struct error *err)
{
    AUTO_FREE char **argv = js_pointers(child->argv);
    const int fds[] = {STDIN_FILENO, STDERR_FILENO, STDERR_FILENO};
    pid_t pid = spawn_start(
        &(struct spawn){child->path, argv, environ, fds, COUNT_OF(fds), die_with_parent, NULL},
        err);
    child->pid = MAX(pid, 0);
    child->since_ms = clock_ms();
    return pid > 0;
}

static void signal_to_stop(const struct children *children, struct child *child)
{
    int64_t waited_ms = child->signals ? clock_ms() - child->since_ms : 0;
    if (!child->signals)
        child->since_ms = clock_ms();
    if (!child->signals ||
        (child->signals == 1 && (waited_ms > SECOND_TERM_MS || children->stops > 1))) {
        kill(child->pid, SIGTERM);
        kill(child->pid, SIGCONT);
        child->signals++;
    } else if (waited_ms > KILL_MS) {
        kill(child->pid, SIGKILL);
    }
}

/* Restarts dead children, or after children_stop stops those of the highest running rank. */
static void supervise(void *arg)
{
    struct children *children = arg;
    struct child *end = children->all + children->count;
    int rank = -1;
    bool all_running = true;
    for (struct child *child = children->all; child < end; child++) {
        struct error err;
        if (!child->pid && !children->stops && clock_ms() - child->since_ms >= RESTART_MS &&
            !start(child, &err))
            log_error("starting %s: %s", child->name, err.message);
        rank = child->pid ? MAX(rank, child->rank) : rank;
        all_running = all_running && child->pid;
    }
    for (struct child *child = children->all; children->stops && child < end; child++)
        if (child->pid && child->rank == rank)
            signal_to_stop(children, child);
    if (children->stops && rank < 0)
        children->on_end(children->arg);
    else if (children->stops || !all_running)
        watch_after(children->timer, TICK_MS);
}

static void on_sigchld(void *arg)
{
    struct children *children = arg;
    for (struct child *child = children->all; child < children->all + children->count; child++) {
        int status;
        if (!child->pid || waitpid(child->pid, &status, WNOHANG) != child->pid)
            continue;
        child->pid = 0;
        child->since_ms = clock_ms();
        if (children->stops)
            continue;
        children->casualty = child->name;
        log_warning("%s ended with %s %d", child->name, WIFEXITED(status) ? "exit code" : "signal",
                    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    }
    supervise(children);
}

struct children *children_new(struct loop *loop, loop_fn *on_end, void *arg)
{
    struct children *children = mem_alloc(sizeof *children);
    *children = (struct children){.on_end = on_end, .arg = arg};
    children->timer = watch_timer(loop, supervise, children);
    children->sigchld = watch_signal(loop, SIGCHLD, on_sigchld, children);
    watch_start(children->sigchld);
    return children;
}

bool children_add(struct children *children, const char *name, const char *path, json_object *argv,
                  int rank, struct error *err)
{
    children->all = mem_grow(children->all, children->count, sizeof *children->all);
    struct child *child = &children->all[children->count++];
    *child = (struct child){mem_strdup(name), mem_strdup(path), argv, rank};
    return start(child, err);
}

bool children_has(const struct children *children, pid_t pid)
{
    for (size_t i = 0; i < children->count; i++)
        if (children->all[i].pid == pid)
            return true;
    return false;
}

const char *children_casualty(const struct children *children)
{
    return children->casualty;
}

void children_stop(struct children *children)
{
    children->stops++;
    watch_soon(children->timer);
}

void children_free(struct children *children)
{
    for (size_t i = 0; i < children->count; i++) {
        free(children->all[i].name);
        free(children->all[i].path);
        json_object_put(children->all[i].argv);
    }
    free(children->all);
    watch_free(children->sigchld);
    watch_free(children->timer);
    free(children);
}
