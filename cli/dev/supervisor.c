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

struct supervisor {
    struct child *all;
    size_t count;
    struct watch *sigchld;
    struct watch *timer;
    const char *dead_child;
    int stops; /* calls of supervisor_stop */
    struct loop *loop;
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

static void signal_to_stop(const struct supervisor *supervisor, struct child *child)
{
    int64_t waited_ms = child->signals ? clock_ms() - child->since_ms : 0;
    if (!child->signals)
        child->since_ms = clock_ms();
    if (!child->signals ||
        (child->signals == 1 && (waited_ms > SECOND_TERM_MS || supervisor->stops > 1))) {
        kill(child->pid, SIGTERM);
        kill(child->pid, SIGCONT);
        child->signals++;
    } else if (waited_ms > KILL_MS) {
        kill(child->pid, SIGKILL);
    }
}

/* Restarts dead children, or after supervisor_stop stops those of the highest running rank. */
static void supervise(void *arg)
{
    struct supervisor *supervisor = arg;
    struct child *end = supervisor->all + supervisor->count;
    int rank = -1;
    bool all_running = true;
    for (struct child *child = supervisor->all; child < end; child++) {
        struct error err;
        if (!child->pid && !supervisor->stops && clock_ms() - child->since_ms >= RESTART_MS &&
            !start(child, &err))
            log_error("starting %s: %s", child->name, err.message);
        rank = child->pid ? MAX(rank, child->rank) : rank;
        all_running = all_running && child->pid;
    }
    for (struct child *child = supervisor->all; supervisor->stops && child < end; child++)
        if (child->pid && child->rank == rank)
            signal_to_stop(supervisor, child);
    if (supervisor->stops && rank < 0)
        loop_stop(supervisor->loop);
    else if (supervisor->stops || !all_running)
        watch_after(supervisor->timer, TICK_MS);
}

static void on_sigchld(void *arg)
{
    struct supervisor *supervisor = arg;
    for (size_t i = 0; i < supervisor->count; i++) {
        struct child *child = &supervisor->all[i];
        int status;
        if (!child->pid || waitpid(child->pid, &status, WNOHANG) != child->pid)
            continue;
        child->pid = 0;
        child->since_ms = clock_ms();
        if (supervisor->stops)
            continue;
        supervisor->dead_child = child->name;
        log_warning("%s ended with %s %d", child->name, WIFEXITED(status) ? "exit code" : "signal",
                    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    }
    supervise(supervisor);
}

struct supervisor *supervisor_new(struct loop *loop)
{
    struct supervisor *supervisor = mem_alloc(sizeof *supervisor);
    supervisor->loop = loop;
    supervisor->timer = watch_timer(loop, supervise, supervisor);
    supervisor->sigchld = watch_signal(loop, SIGCHLD, on_sigchld, supervisor);
    watch_start(supervisor->sigchld);
    return supervisor;
}

bool supervisor_add(struct supervisor *supervisor, const char *name, const char *path,
                    json_object *argv, int rank, struct error *err)
{
    supervisor->all = mem_grow(supervisor->all, supervisor->count, sizeof *supervisor->all);
    struct child *child = &supervisor->all[supervisor->count++];
    *child = (struct child){mem_strdup(name), mem_strdup(path), argv, rank};
    return start(child, err);
}

bool supervisor_has(const struct supervisor *supervisor, pid_t pid)
{
    for (size_t i = 0; i < supervisor->count; i++)
        if (supervisor->all[i].pid == pid)
            return true;
    return false;
}

const char *supervisor_dead_child(const struct supervisor *supervisor)
{
    return supervisor->dead_child;
}

void supervisor_stop(struct supervisor *supervisor)
{
    supervisor->stops++;
    watch_soon(supervisor->timer);
}

void supervisor_free(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->count; i++) {
        free(supervisor->all[i].name);
        free(supervisor->all[i].path);
        json_object_put(supervisor->all[i].argv);
    }
    free(supervisor->all);
    watch_free(supervisor->sigchld);
    watch_free(supervisor->timer);
    free(supervisor);
}
