#include "guest/kin.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "guest/process.h"

#define MOST_NAMES 32
#define MOST_GENERATIONS 4096
#define KILL_PATIENCE_MS 5000

struct task {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    bool is_zombie;
    char name[32];
};

typedef void task_fn(void *arg, const struct task *task);

static bool task_read(struct task *task, pid_t pid)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/stat", pid);
    AUTO_BUF struct buf stat = {0};
    if (pid <= 0 || !fs_read_file(AT_FDCWD, path, &stat, 4096))
        return false;
    /* "PID (NAME) STATE PARENT GROUP SESSION", where the name may hold anything. */
    const char *name = strchr(buf_text(&stat), '(');
    char *at = strrchr(buf_text(&stat), ')');
    if (!name || !at || strlen(at) < 4)
        return false;
    *task = (struct task){pid, .is_zombie = at[2] == 'Z'};
    snprintf(task->name, sizeof task->name, "%.*s", (int)(at - name - 1), name + 1);
    task->parent = (pid_t)strtol(at + 4, &at, 10);
    task->group = (pid_t)strtol(at, &at, 10);
    task->session = (pid_t)strtol(at, &at, 10);
    return true;
}

static void each_other(task_fn *visit, void *arg)
{
    AUTO_FD int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    fs_list(proc, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        pid_t pid = (pid_t)strtol(names.items[i], NULL, 10);
        struct task task;
        if (pid > 1 && pid != getpid() && task_read(&task, pid))
            visit(arg, &task);
    }
}

/* The whole group at once outruns a process that keeps forking. */
static void kill_with_group(const struct task *task)
{
    if (task->group > 1 && task->group != getpgrp())
        kill(-task->group, SIGKILL);
    kill(task->pid, SIGKILL);
}

static void kill_if_kin(void *arg, const struct task *task)
{
    if (task->parent == *(pid_t *)arg || task->session == *(pid_t *)arg)
        kill_with_group(task);
}

void kin_kill(pid_t pid)
{
    each_other(kill_if_kin, &pid);
}

bool kin_descends(pid_t pid, pid_t ancestor)
{
    struct task task = {.parent = pid};
    for (int i = 0; i < MOST_GENERATIONS && task_read(&task, task.parent); i++)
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
};

/* Every job starts a session, so the guest's own helpers are those that share its session. */
static void count_job(void *arg, const struct task *task)
{
    struct census *census = arg;
    if (task->is_zombie || task->session == getsid(0) || !kin_descends(task->pid, census->guest))
        return;
    const char *given = process_name_of(task->session);
    if (given && census->spares_named)
        return;
    census->count++;
    if (census->names && js_len(census->names) < MOST_NAMES &&
        (!given || task->pid == task->session))
        js_push_str(census->names, given ? given : task->name);
    if (census->kills)
        kill_with_group(task);
}

size_t kin_list(pid_t guest, json_object *names)
{
    struct census census = {guest, names};
    each_other(count_job, &census);
    return census.count;
}

static bool kill_jobs(pid_t guest, json_object *names, bool spares_named)
{
    each_other(count_job, &(struct census){guest, names, spares_named});
    for (int64_t until_ms = clock_ms() + KILL_PATIENCE_MS; clock_ms() < until_ms;
         clock_sleep_ms(2)) {
        struct census census = {guest, NULL, spares_named, .kills = true};
        each_other(count_job, &census);
        if (!census.count)
            return true;
    }
    return false;
}

bool kin_kill_all(pid_t guest, json_object *names)
{
    return kill_jobs(guest, names, false);
}

bool kin_kill_unnamed(pid_t guest, json_object *names)
{
    return kill_jobs(guest, names, true);
}
