#include "guest/snapshot/link_filter.h"

#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest/base/identity.h"
#include "guest/snapshot/status.h"

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

/* The numbers of the machine's 32-bit programs differ, but for io_uring_setup. */
#define COMPAT_LINK 9
#define X32_BIT 0x40000000
#ifdef __x86_64__
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#define NATIVE_LINK SYS_link
#define COMPAT_LINKAT 303
#else
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#define NATIVE_LINK SYS_linkat
#define COMPAT_LINKAT 330
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_IF(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, count, 0)
#define REPORT_ONLY(a, b, c)                                                                       \
    LOAD(nr), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ~(uint32_t)X32_BIT), SKIP_IF(a, 3),              \
        SKIP_IF(b, 2), SKIP_IF(c, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),                \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define REPORT_ONLY_LENGTH 7

int link_filter_install(void)
{
#if defined(__x86_64__) || defined(__aarch64__)
    struct sock_filter code[] = {LOAD(arch), SKIP_IF(NATIVE_ARCH, REPORT_ONLY_LENGTH),
                                 REPORT_ONLY(COMPAT_LINK, COMPAT_LINKAT, SYS_io_uring_setup),
                                 REPORT_ONLY(NATIVE_LINK, SYS_linkat, SYS_io_uring_setup)};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
                            SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                        &(struct sock_fprog){COUNT_OF(code), code});
#else
    return -1;
#endif
}

bool link_filter_receive(int listener, struct seccomp_notif *call)
{
    *call = (struct seccomp_notif){0};
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, call) == 0;
}

void link_filter_continue(int listener, const struct seccomp_notif *call)
{
    struct seccomp_notif_resp answer = {call->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

bool link_filter_is_evaded(const struct seccomp_notif *call)
{
    return (call->data.nr & ~X32_BIT) == SYS_io_uring_setup;
}

static int open_in_proc(const struct seccomp_notif *call, const char *name, int flags)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/%s", call->pid, name);
    return open(path, flags | O_CLOEXEC);
}

static bool read_path(const struct seccomp_notif *call, uint64_t address, char path[PATH_MAX])
{
    AUTO_FD int memory = open_in_proc(call, "mem", O_RDONLY);
    ssize_t len = memory < 0 ? -1 : pread(memory, path, PATH_MAX, (off_t)address);
    return len > 0 && memchr(path, '\0', (size_t)len);
}

/* A symbolic link on the way is not followed, as it may mean something else to the caller. */
bool link_filter_find_source(const struct seccomp_notif *call, struct statx *status)
{
    const __u64 *args = call->data.args;
    bool has_dir = call->data.nr == SYS_linkat;
    AUTO_IDENTITY bool is_borrowed = identity_borrow_from((pid_t)call->pid);
    char path[PATH_MAX];
    if (call->data.arch != NATIVE_ARCH || call->data.nr & X32_BIT ||
        !read_path(call, args[has_dir ? 1 : 0], path))
        return false;
    char start[24] = "cwd";
    if (*path == '/')
        snprintf(start, sizeof start, "root");
    else if (has_dir && (int)args[0] != AT_FDCWD)
        snprintf(start, sizeof start, "fd/%d", (int)args[0]);
    bool follows = has_dir && args[4] & AT_SYMLINK_FOLLOW;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_NO_SYMLINKS | (*path == '/' ? RESOLVE_IN_ROOT : 0)};
    AUTO_FD int dir = open_in_proc(call, start, O_PATH);
    AUTO_FD int source = (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
    return source >= 0 && status_read(source, "", status);
}
