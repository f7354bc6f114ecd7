#include "guest/exec/descendants.h"

#include <signal.h>

#include "guest/base/proctree.h"

void pids_free(struct pids *pids)
{
    free(pids->items);
    *pids = (struct pids){0};
}

static bool pids_have(const struct pids *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->count; i++)
        if (pids->items[i] == pid)
            return true;
    return false;
}

/* proctree_descendants lists parents before their children. */
static void list_except(const struct supervised_child *child, const struct pids *excluded,
                        struct pids *pids)
{
    pid_t program = child_pid(child);
    AUTO_TASKS struct tasks all = {0};
    proctree_descendants(&all);
    for (size_t i = 0; program && i < all.count; i++) {
        const struct task *task = &all.items[i];
        bool is_below = task->parent == program || task->parent == child->shim.pid ||
                        pids_have(pids, task->parent);
        if (!is_below || task->pid == program || pids_have(excluded, task->pid))
            continue;
        pids->items = mem_grow(pids->items, pids->count, sizeof *pids->items);
        pids->items[pids->count++] = task->pid;
    }
}

void descendants_list(const struct supervised_child *child, struct pids *pids)
{
    list_except(child, &(struct pids){0}, pids);
}

void descendants_kill_new(const struct supervised_child *child, const struct pids *earlier)
{
    CLEANUP(pids_free) struct pids later = {0};
    list_except(child, earlier, &later);
    for (size_t i = 0; i < later.count; i++)
        kill(later.items[i], SIGKILL);
}
