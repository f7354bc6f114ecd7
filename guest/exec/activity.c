#include "guest/exec/activity.h"

#include <string.h>
#include <unistd.h>

#include "guest/base/identity.h"
#include "guest/base/proctree.h"
#include "guest/base/writers.h"
#include "guest/exec/process.h"
#include "lib/util/clock.h"

/* Timers of idle servers and polling loops stay below half a percent of a core. */
#define MIN_CPU_PER_MILLE 5
#define MIN_CPU_MS 30 /* /proc counts in ticks of 10 ms */

/* Sums over the job processes. */
struct usage {
    int64_t processes;
    int64_t runnable;
    int64_t cpu_ms;
    int64_t written_bytes;
};

/* Counts every write, also to pipes and sockets. 0 where the kernel does not keep count. */
static int64_t bytes_written_by(pid_t pid)
{
    static const char label[] = "wchar:";
    AUTO_IDENTITY bool is_borrowed = identity_borrow_from(pid);
    AUTO_FREE char *path = mem_printf("/proc/%d/io", pid);
    AUTO_BUF struct buf text = {0};
    const char *line =
        fs_read_file(AT_FDCWD, path, &text, 4096) ? strstr(buf_text(&text), label) : NULL;
    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

static void add_usage(void *arg, const struct task *task)
{
    struct usage *usage = arg;
    if (writers_is_dormant(task->pid))
        return;
    usage->processes++;
    usage->runnable += task->is_runnable;
    usage->cpu_ms += task->cpu_ticks * 1000 / sysconf(_SC_CLK_TCK);
    usage->written_bytes += bytes_written_by(task->pid);
}

static bool named_process_ended_since(int64_t since_ms)
{
    const struct process *process;
    for (size_t i = 0; (process = process_at(i)); i++)
        if (process->state == PROCESS_ENDED && process->ended_ms > since_ms)
            return true;
    return false;
}

void activity_describe(struct process_reply *reply, int64_t window_ms)
{
    static struct {
        struct usage usage;
        int64_t at_ms;
        bool was_working;
    } previous;
    struct usage usage = {0};
    bool is_known = proctree_each(add_usage, &usage);
    /* The sums also fall, when a process exits and the guest reaps it. */
    bool has_computed = llabs(usage.cpu_ms - previous.usage.cpu_ms) >=
                        MAX(window_ms * MIN_CPU_PER_MILLE / 1000, MIN_CPU_MS);
    bool has_written = usage.written_bytes != previous.usage.written_bytes;
    /* A request that is repeated after a lost reply comes too soon to show a difference. */
    bool is_repeat = clock_ms() - previous.at_ms < window_ms / 2;
    bool is_working = usage.processes && (usage.runnable || has_computed || has_written ||
                                          (is_repeat && previous.was_working));
    previous.usage = usage;
    previous.at_ms = clock_ms();
    previous.was_working = is_working;

    reply->recently_ended = named_process_ended_since(clock_ms() - window_ms);
    reply->background = usage.processes;
    reply->working = is_working || !is_known;
}
