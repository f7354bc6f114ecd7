#include "guest/keeper.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs.h"
#include "guest/program.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(JOB_FD_COUNT * sizeof(int))];
};

void kill_kin(pid_t pid)
{
    AUTO_FD int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    fs_list(proc, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        pid_t other = (pid_t)strtol(names.items[i], NULL, 10);
        AUTO_FREE char *path = mem_printf("%d/stat", other);
        AUTO_BUF struct buf stat = {0};
        if (other <= 1 || other == getpid() || !fs_read_file(proc, path, &stat, 4096))
            continue;
        /* "PID (NAME) STATE PARENT GROUP SESSION", where the name may hold anything. */
        char *at = strrchr(buf_text(&stat), ')');
        if (!at || strlen(at) < 4)
            continue;
        long parent = strtol(at + 4, &at, 10);
        long group = strtol(at, &at, 10);
        long session = strtol(at, &at, 10);
        if (parent != pid && session != pid)
            continue;
        /* The whole group at once outruns a process that keeps forking. */
        if (group > 1)
            kill((pid_t)-group, SIGKILL);
        kill(other, SIGKILL);
    }
}

static void record_end(struct keeper_page *page, int status)
{
    page->status = status;
    page->ended = true;
}

/* Reaps what has ended. Returns whether any child is left. */
static bool reap(struct keeper_page *page)
{
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0)
            return false;
        if (!child.si_pid)
            return true;
        /* Recorded before it is reaped, so that the status survives this process's death. */
        if (child.si_pid == page->pid && !page->ended)
            record_end(page, child.si_code == CLD_EXITED ? W_EXITCODE(child.si_status, 0)
                                                         : W_EXITCODE(0, child.si_status));
        waitpid(child.si_pid, NULL, 0);
    }
}

/* Waits until the program has ended, or all of the job has been killed. Returns whether anything
 * lives on. The orphans of each process killed here become children, for the next round. */
static bool supervise(struct keeper_page *page)
{
    sigset_t news;
    sigemptyset(&news);
    sigaddset(&news, SIGCHLD);
    for (;;) {
        bool has_children = reap(page);
        if (page->stop && !page->ended)
            page->stopped = true;
        if (!has_children || (page->ended && !page->stopped))
            return has_children;
        if (page->stopped)
            kill_kin(getpid());
        /* No signal tells of a child that was adopted just after the scan. */
        sigtimedwait(&news, NULL, page->stopped ? &(struct timespec){0, 20000000} : NULL);
    }
}

static bool claim(void *arg)
{
    struct keeper_page *page = arg;
    int unclaimed = 0;
    errno = ECANCELED;
    return atomic_compare_exchange_strong(&page->pid, &unclaimed, getpid());
}

static bool receive(int socket, int fds[JOB_FD_COUNT])
{
    char byte;
    union control control = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) != 1 ||
        control.header.cmsg_len != CMSG_LEN(JOB_FD_COUNT * sizeof(int)))
        return false;
    memcpy(fds, CMSG_DATA(&control.header), JOB_FD_COUNT * sizeof(int));
    return true;
}

static _Noreturn void serve(int socket, struct keeper_page *page)
{
    fds_keep_only(&socket, 1);
    prctl(PR_SET_NAME, "boxfleet-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int fds[JOB_FD_COUNT];
    for (char verdict = KEEPER_STAYS; verdict == KEEPER_STAYS && receive(socket, fds);) {
        int failure = program_start(fds, claim, page);
        for (size_t i = 0; i < JOB_FD_COUNT; i++)
            close(fds[i]);
        if (failure)
            record_end(page, W_EXITCODE(failure, 0));
        verdict = supervise(page) ? KEEPER_LEAVES : KEEPER_STAYS;
        send(socket, &verdict, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

bool keeper_fork(struct keeper *keeper, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_system(err, "making a socket");
    AUTO_FD int own = ends[0];
    AUTO_FD int other = ends[1];
    struct keeper_page *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return error_system(err, "mapping a page");
    pid_t pid = fork();
    if (pid == 0)
        serve(other, page);
    if (pid < 0) {
        error_system(err, "starting a process");
        munmap(page, sizeof *page);
        return false;
    }
    fcntl(own, F_SETFL, O_NONBLOCK);
    *keeper = (struct keeper){pid, fd_steal(&own), page};
    return true;
}

bool keeper_give(struct keeper *keeper, const int fds[JOB_FD_COUNT])
{
    struct keeper_page *page = keeper->page;
    page->pid = 0;
    page->stop = page->stopped = page->ended = false;

    union control control = {.header = {.cmsg_len = CMSG_LEN(JOB_FD_COUNT * sizeof(int)),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), fds, JOB_FD_COUNT * sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){"j", 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    return sendmsg(keeper->socket, &message, MSG_NOSIGNAL) == 1;
}

void keeper_stop_job(struct keeper *keeper)
{
    keeper->page->stop = true;
    kill(keeper->pid, SIGCHLD);
}

void keeper_release(struct keeper *keeper)
{
    if (keeper->pid) {
        close(keeper->socket);
        munmap(keeper->page, sizeof *keeper->page);
    }
    *keeper = (struct keeper){.socket = -1};
}
