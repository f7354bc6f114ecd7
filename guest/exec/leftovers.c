#include "guest/exec/leftovers.h"

#include <stdio.h>

#include "guest/base/proctree.h"
#include "guest/exec/children.h"
#include "lib/util/text.h"

#define ATTEMPTS_THAT_KEEP_NAMED 3

static bool belongs_to_command(const struct task *task)
{
    CHILDREN_EACH (child)
        if (!child->name && (task->root == child->shim.pid || task->root == child->orphan ||
                             task->session == child_pid(child)))
            return true;
    return false;
}

static bool belongs_to_any_child(const struct task *task)
{
    return belongs_to_command(task) || children_name_of(task->session);
}

/* Adds up by how many threads the leftovers of finished jobs outnumber the running commands. */
static void weigh_task(void *arg, const struct task *task)
{
    if (belongs_to_command(task))
        *(int64_t *)arg -= task->threads;
    else if (!children_name_of(task->session))
        *(int64_t *)arg += task->threads;
}

/* Whether the shortage of pids is the fault of leftovers, and has not passed since the attempt. */
static bool are_to_blame(const struct supervised_child *child)
{
    if (child->is_contended || children_have_attempt(child))
        return false;
    if (!children_have_other_command(child))
        return true;
    int64_t excess = 0;
    proctree_each(weigh_task, &excess);
    return excess > 0;
}

/* Named processes are the last resort, and never for a shortage that commands contribute to. */
bool leftovers_kill_if_to_blame(const struct supervised_child *child)
{
    if (!are_to_blame(child))
        return false;
    AUTO_JS json_object *names = json_object_new_array();
    bool keeps_named =
        child->attempts < ATTEMPTS_THAT_KEEP_NAMED || children_have_other_command(child);
    proctree_kill(keeps_named ? belongs_to_any_child : NULL, names);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        if (!i || !text_equal(js_str_at(names, i), js_str_at(names, i - 1)))
            buf_add_item(&list, js_str_at(names, i));
    if (list.len)
        dprintf(child->fds[JOB_STDERR],
                "boxfleet: the sandbox was at its limit of processes (pids), so what earlier jobs "
                "left running was killed: %s\n",
                buf_text(&list));
    return true;
}
