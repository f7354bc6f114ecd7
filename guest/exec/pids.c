#include "guest/exec/pids.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/guest.h"

static int do_nothing(void *arg)
{
    (void)arg;
    return 0;
}

/* Writing ns_last_pid would need a capability that most backends do not give. */
void pids_skip_to(int64_t last_pid)
{
    static _Alignas(16) char stack[16 * KIB];
    pid_t pid = getpid();
    for (int i = 0; pid < last_pid % MAX_SKIPPED_PIDS && i < MAX_SKIPPED_PIDS; i++) {
        pid = clone(do_nothing, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES, NULL);
        if (pid < 0)
            break;
        waitpid(pid, NULL, __WALL);
    }
}
