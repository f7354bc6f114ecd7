#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/sudo/private.h"
#include "lib/fs/fs.h"

#define BLOCK_BYTES 4096
#define MAX_FINAL_BLOCKS 256   /* what the command has left running may keep printing */
#define FOREGROUND_POLL_MS 100 /* no signal announces `fg` to a job that is running */

static bool is_in_foreground(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

/* In a pipeline, another program may be using the terminal. And lines that were typed ahead may be
 * for the caller's shell, which would never get them once they have been copied. */
static bool is_called_for(void)
{
    int typed_ahead = 0;
    return is_in_foreground() && isatty(STDOUT_FILENO) &&
           ioctl(STDIN_FILENO, FIONREAD, &typed_ahead) == 0 && !typed_ahead;
}

void sudo_terminal_open(struct sudo_terminal *terminal, int fds[3])
{
    *terminal = (struct sudo_terminal){.master = -1, .slave = -1};
    if (!is_called_for())
        return;
    char path[64];
    struct termios modes;
    AUTO_FD int master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) != 0 || ptsname_r(master, path, sizeof path) != 0)
        return;
    AUTO_FD int slave = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (tcgetattr(STDIN_FILENO, &modes) != 0 || tcsetattr(slave, TCSANOW, &modes) != 0)
        return;
    for (size_t i = 0; i < 3; i++)
        fds[i] = isatty(fds[i]) ? slave : fds[i];
    *terminal = (struct sudo_terminal){
        .master = fd_steal(&master), .slave = fd_steal(&slave), .has_input = true};
    sudo_terminal_resize(terminal);
}

void sudo_terminal_resize(const struct sudo_terminal *terminal)
{
    struct winsize size;
    if (terminal->master >= 0 && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(terminal->master, TIOCSWINSZ, &size);
}

static void enter_raw_mode(struct sudo_terminal *terminal)
{
    if (tcgetattr(STDIN_FILENO, &terminal->saved) != 0)
        return;
    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    terminal->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    sudo_terminal_resize(terminal);
}

/* Returns whether there was any. */
static bool copy_output(const struct sudo_terminal *terminal)
{
    char block[BLOCK_BYTES];
    ssize_t len = read(terminal->master, block, sizeof block);
    if (len > 0)
        fs_write_all(STDOUT_FILENO, (struct bytes){block, (size_t)len});
    return len > 0;
}

static void read_input(struct sudo_terminal *terminal)
{
    ssize_t len = read(STDIN_FILENO, buf_reserve(&terminal->typed, BLOCK_BYTES), BLOCK_BYTES);
    if (len > 0)
        buf_commit(&terminal->typed, (size_t)len);
    else if (len == 0 || errno != EAGAIN)
        terminal->has_input = false;
}

static void write_input(struct sudo_terminal *terminal)
{
    ssize_t len = write(terminal->master, terminal->typed.data, terminal->typed.len);
    if (len > 0)
        buf_consume(&terminal->typed, (size_t)len);
}

int sudo_terminal_relay_until(struct sudo_terminal *terminal, int first, int second)
{
    enum { FIRST, SECOND, INPUT, MASTER };
    for (;;) {
        if (terminal->has_input && !terminal->is_raw && is_in_foreground())
            enter_raw_mode(terminal);
        bool reads = terminal->has_input && terminal->is_raw && !terminal->typed.len;
        struct pollfd fds[] = {
            [FIRST] = {first, POLLIN},
            [SECOND] = {second, POLLIN},
            [INPUT] = {reads ? STDIN_FILENO : -1, POLLIN},
            [MASTER] = {terminal->master, terminal->typed.len ? POLLIN | POLLOUT : POLLIN},
        };
        poll(fds, COUNT_OF(fds),
             terminal->has_input && !terminal->is_raw ? FOREGROUND_POLL_MS : -1);
        if (fds[FIRST].revents || fds[SECOND].revents)
            return fds[FIRST].revents ? first : second;
        if (fds[MASTER].revents & POLLIN)
            copy_output(terminal);
        if (fds[INPUT].revents)
            read_input(terminal);
        if (terminal->typed.len)
            write_input(terminal);
    }
}

void sudo_terminal_leave(struct sudo_terminal *terminal)
{
    for (int blocks = 0; blocks < MAX_FINAL_BLOCKS && copy_output(terminal);)
        blocks++;
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    terminal->is_raw = false;
}
