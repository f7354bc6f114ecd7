#include "guest/base/proctree.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/exec/process.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"

#define MAX_NAMES 32
#define MAX_GENERATIONS 4096
#define KILL_TIMEOUT_MS 5000

struct task {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    bool is_zombie;
    bool is_runnable;  /* or waiting for a disk */
    int64_t cpu_ticks; /* with those of the children that it has reaped */
    char name[32];
};

typedef void task_fn(void *arg, const struct task *task);

/* Numbers of the fields of /proc/PID/stat, as in proc(5). */
enum {
    STAT_PPID = 4,
    STAT_PGRP,
    STAT_SESSION,
    STAT_UTIME = 14,
    STAT_CSTIME = 17,
    STAT_THREADS = 20
};

/* Leaves the cause of a failure in errno. */
static bool task_read(struct task *task, pid_t pid)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/stat", pid);
    AUTO_BUF struct buf stat = {0};
    errno = ESRCH;
    if (pid <= 0 || !fs_read_file(AT_FDCWD, path, &stat, 4096))
        return false;
    errno = ESRCH;
    /* "PID (NAME) STATE PARENT GROUP SESSION", where the name may hold anything. */
    const char *name = strchr(buf_text(&stat), '(');
    char *at = strrchr(buf_text(&stat), ')');
    if (!name || !at || strlen(at) < 4)
        return false;
    char state = at[2];
    *task = (struct task){pid, .is_runnable = state == 'R' || state == 'D'};
    snprintf(task->name, sizeof task->name, "%.*s", (int)(at - name - 1), name + 1);
    int64_t fields[STAT_THREADS + 1];
    at += 4;
    for (size_t i = STAT_PPID; i <= STAT_THREADS; i++)
        fields[i] = strtoll(at, &at, 10);
    task->parent = (pid_t)fields[STAT_PPID];
    task->group = (pid_t)fields[STAT_PGRP];
    task->session = (pid_t)fields[STAT_SESSION];
    for (size_t i = STAT_UTIME; i <= STAT_CSTIME; i++)
        task->cpu_ticks += fields[i];
    /* A process whose main thread has exited shows as a zombie while its other threads run. */
    task->is_zombie = state == 'Z' && fields[STAT_THREADS] <= 1;
    return true;
}

/* False if a process may have been missed, as /proc could not be read. */
static bool each_other(task_fn *visit, void *arg)
{
    AUTO_FD int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    bool is_complete = fs_list(proc, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        pid_t pid = (pid_t)strtol(names.items[i], NULL, 10);
        struct task task;
        if (pid <= 1 || pid == getpid())
            continue;
        if (task_read(&task, pid))
            visit(arg, &task);
        else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
            is_complete = false;
    }
    return is_complete;
}

/* The whole group at once outruns a process that keeps forking. */
static void kill_with_group(const struct task *task)
{
    if (task->group > 1 && task->group != getpgrp())
        kill(-task->group, SIGKILL);
    kill(task->pid, SIGKILL);
}

static void kill_if_child(void *arg, const struct task *task)
{
    if (task->parent == *(pid_t *)arg || task->session == *(pid_t *)arg)
        kill_with_group(task);
}

void proctree_kill_children(pid_t pid)
{
    each_other(kill_if_child, &pid);
}

bool proctree_descends(pid_t pid, pid_t ancestor)
{
    struct task task = {.parent = pid};
    for (int i = 0; i < MAX_GENERATIONS && task_read(&task, task.parent); i++)
        if (task.parent == ancestor)
            return true;
    return false;
}

struct census {
    pid_t guest;
    json_object *names;
    bool spares_named;
    bool kills;
    size_t count;
    void (*visit)(void *arg, pid_t pid); /* or NULL */
    void *arg;
};

/* Every job starts a session, so the guest's own helpers are those that share its session. */
static bool is_from_job(const struct task *task, pid_t guest)
{
    return !task->is_zombie && task->session != getsid(0) && proctree_descends(task->pid, guest);
}

static void count_job(void *arg, const struct task *task)
{
    struct census *census = arg;
    if (!is_from_job(task, census->guest))
        return;
    const char *given = process_name_of(task->session);
    if (given && census->spares_named)
        return;
    census->count++;
    if (census->visit)
        census->visit(census->arg, task->pid);
    if (census->names && js_len(census->names) < MAX_NAMES &&
        (!given || task->pid == task->session))
        js_push_str(census->names, given ? given : task->name);
    if (census->kills)
        kill_with_group(task);
}

size_t proctree_list(pid_t guest, json_object *names)
{
    struct census census = {guest, names};
    if (!each_other(count_job, &census) && !census.count) {
        census.count = 1;
        if (names)
            js_push_str(names, "(unknown)");
    }
    return census.count;
}

/* Counts every write, also to pipes and sockets. 0 where the kernel does not keep count. */
static int64_t bytes_written_by(pid_t pid)
{
    static const char label[] = "wchar:";
    AUTO_FREE char *path = mem_printf("/proc/%d/io", pid);
    AUTO_BUF struct buf text = {0};
    const char *line =
        fs_read_file(AT_FDCWD, path, &text, 4096) ? strstr(buf_text(&text), label) : NULL;
    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

struct measurement {
    pid_t guest;
    struct proctree_usage *usage;
};

static void add_usage(void *arg, const struct task *task)
{
    const struct measurement *measurement = arg;
    struct proctree_usage *usage = measurement->usage;
    if (!is_from_job(task, measurement->guest))
        return;
    usage->processes++;
    usage->runnable += task->is_runnable;
    usage->cpu_ms += task->cpu_ticks * 1000 / sysconf(_SC_CLK_TCK);
    usage->written_bytes += bytes_written_by(task->pid);
}

bool proctree_measure(pid_t guest, struct proctree_usage *usage)
{
    *usage = (struct proctree_usage){0};
    return each_other(add_usage, &(struct measurement){guest, usage});
}

bool proctree_each(pid_t guest, void (*visit)(void *arg, pid_t pid), void *arg)
{
    return each_other(count_job, &(struct census){.guest = guest, .visit = visit, .arg = arg});
}

static bool kill_jobs(pid_t guest, json_object *names, bool spares_named)
{
    each_other(count_job, &(struct census){guest, names, spares_named});
    for (int64_t until_ms = clock_ms() + KILL_TIMEOUT_MS; clock_ms() < until_ms;
         clock_sleep_ms(2)) {
        struct census census = {guest, NULL, spares_named, .kills = true};
        if (each_other(count_job, &census) && !census.count)
            return true;
    }
    return false;
}

bool proctree_kill_all(pid_t guest, json_object *names)
{
    return kill_jobs(guest, names, false);
}

bool proctree_kill_unnamed(pid_t guest, json_object *names)
{
    return kill_jobs(guest, names, true);
}
