/* Running one of the operator's commands, with the worker's environment and no shell. */
#pragma once

#include <sys/types.h>

#include "worker/backend/backend.h"

/* Of a command's standard error, this much of the end is kept. */
#define COMMAND_WORDS_MAX ((size_t)900)

struct command_run {
    const json_object *argv;
    int input; /* or -1 for none */
    double seconds;
    const struct sandbox_order *order; /* or NULL; asked whether to go on */
    struct buf *output;                /* or NULL to discard it */
    struct buf *words;                 /* gets its standard error, on one line */
};

/* Waits for the command to exit with 0. One that is given up on is killed with its process group.
 * It is UNREACHABLE if it runs out of time or exits with 75 or 255. */
bool command_run(const struct command_run *run, struct error *err);

/* Starts a command with these as its standard streams. Returns -1 on failure. */
pid_t command_start(const json_object *argv, const int fds[3], struct error *err);

/* Appends the end of a standard error as one line of valid text. */
void command_add_words(struct buf *words, struct bytes errors);
