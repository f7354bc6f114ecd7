#pragma once

#include <termios.h>

#include "guest/sudo/sudo.h"
#include "lib/util/message.h"

#define SUDO_FAILURE 1 /* the exit code, as with the real sudo */

/* After SUDO_ACCEPTED, the client passes the command's three standard descriptors, and then its
 * directory and a file with this request. From then on it sends a byte for each signal. The monitor
 * sends an int, as from wait(), when the command is suspended and when it has ended. */
/* clang-format off */
#define SUDO_REQUEST(F)                                                                            \
    F(TEXTS, argv) F(TEXTS, env) F(INTEGER, umask)                                                 \
    F(BOOL, has_terminal) /* standard input is a new terminal, for the command to control */
/* clang-format on */
MESSAGE(sudo_request, SUDO_REQUEST)

enum { SUDO_DIRECTORY_FD, SUDO_REQUEST_FD, SUDO_CONTEXT_FD_COUNT };

/* Prints "sudo: " and the message, and returns SUDO_FAILURE. */
int sudo_fail(const char *format, ...) PRINTF_LIKE(1, 2);

/* --- options.c --- */

enum sudo_action { SUDO_RUN, SUDO_VALIDATE, SUDO_LIST, SUDO_HELP, SUDO_VERSION };

/* The strings are those of argv. */
struct sudo_options {
    enum sudo_action action;
    const char *user;      /* or NULL */
    const char *group;     /* or NULL */
    const char *directory; /* or NULL */
    bool preserves_env;
    bool sets_home;
    bool is_login;
    bool is_shell;
    bool is_background;
    char **assignments; /* NAME=VALUE */
    size_t assignment_count;
    char **command; /* ends with NULL, and may be empty */
};

/* False for a wrong use. */
bool sudo_options_parse(struct sudo_options *options, int argc, char **argv);
void sudo_options_free(struct sudo_options *options);

/* --- command.c --- */

/* For root: becomes the target user, and executes the command. `terminal` is given to that user,
 * unless it is -1. Returns only on failure, with the exit code. */
int sudo_command_exec(const struct sudo_options *options, struct ucred caller, int terminal);

/* --- terminal.c ---
 * A process cannot control a terminal of another session. So a command that is typed at one gets a
 * new one, and the client copies between the two. */

struct sudo_terminal {
    int master; /* -1 if there is none, and then the functions below do nothing */
    int slave;
    bool is_raw; /* the client's own, whose modes were `saved` */
    bool has_input;
    struct termios saved;
    struct buf typed; /* not yet written to the master */
};

/* Opens one if it is called for, and puts it in place of the terminals among `fds`. */
void sudo_terminal_open(struct sudo_terminal *terminal, int fds[3]);

/* Copies until one of the two descriptors is readable, and returns that one. */
int sudo_terminal_relay_until(struct sudo_terminal *terminal, int first, int second);

void sudo_terminal_resize(const struct sudo_terminal *terminal);

/* Copies the remaining output, and restores the modes of the client's terminal. */
void sudo_terminal_leave(struct sudo_terminal *terminal);
