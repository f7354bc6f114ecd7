#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "worker/backend/bubblewrap/bubblewrap.h"

/* System calls that need no capability, are useless to a job, and either expose much of the kernel
 * or ignore namespaces. Privileged calls need no entry: a job cannot create a user namespace. */
static const char *const denied[] = {
    "add_key",         "keyctl",
    "request_key",     "bpf",
    "perf_event_open", "userfaultfd",
    "syslog",          "modify_ldt",
    "mount",           "fsopen",
    "open_tree",       "setns",
    "fanotify_init",   "open_by_handle_at",
};

/* These fail with ENOSYS, so that programs fall back to older calls. seccomp cannot inspect the
 * flags of clone3. */
static const char *const unimplemented[] = {"clone3", "io_uring_setup", "io_uring_enter",
                                            "io_uring_register"};

static bool deny_all(scmp_filter_ctx filter, const char *const *names, size_t count, unsigned cause)
{
    for (size_t i = 0; i < count; i++)
        if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(cause), seccomp_syscall_resolve_name(names[i]),
                             0))
            return false;
    return true;
}

static bool deny_user_namespaces(scmp_filter_ctx filter)
{
    struct scmp_arg_cmp has_flag = SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER);
    return !seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(unshare), 1, has_flag) &&
           !seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1, has_flag);
}

/* A network namespace does not confine every family: vsock reaches the hypervisor. */
static bool deny_other_sockets(scmp_filter_ctx filter)
{
    const uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    for (scmp_datum_t family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6 &&
            seccomp_rule_add(filter, action, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_EQ, family)))
            return false;
    return !seccomp_rule_add(filter, action, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
}

bool bubblewrap_seccomp_filter(struct buf *program, struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    AUTO_FD int fd = fs_memory_file("seccomp", bytes_of(""));
    bool made = filter &&
                !seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) &&
                deny_all(filter, denied, COUNT_OF(denied), EPERM) &&
                deny_all(filter, unimplemented, COUNT_OF(unimplemented), ENOSYS) &&
                deny_user_namespaces(filter) && deny_other_sockets(filter) &&
                !seccomp_export_bpf(filter, fd) && lseek(fd, 0, SEEK_SET) == 0 &&
                fs_read_all(fd, program, MIB);
    seccomp_release(filter);
    return made ||
           error_set(err, ERROR_SYSTEM, "libseccomp cannot make the filter for this machine");
}
