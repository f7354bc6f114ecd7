#include "guest/exec/children.h"

struct children children = TAILQ_HEAD_INITIALIZER(children);

bool children_have_other_command(const struct supervised_child *child)
{
    CHILDREN_EACH (other)
        if (other != child && !other->name && other->state != CHILD_WAITING)
            return true;
    return false;
}

bool children_have_attempt(const struct supervised_child *except)
{
    CHILDREN_EACH (child)
        if (child != except && child->state != CHILD_WAITING && !child_pid(child))
            return true;
    return false;
}

const char *children_name_of(pid_t session)
{
    CHILDREN_EACH (child)
        if (child->name && child_pid(child) == session)
            return child->name;
    return NULL;
}

struct shim *children_find_shim(pid_t pid)
{
    CHILDREN_EACH (child)
        if (child->shim.pid == pid)
            return &child->shim;
    return NULL;
}

bool children_have_jobs(void)
{
    CHILDREN_EACH (child)
        if (!child->name || !child_pid(child))
            return true;
    return false;
}
