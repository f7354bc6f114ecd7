/* Python interpreters that run cells and keep their variables, one for each context. cell.h takes
 * turns with them, and python/ is the program that they run.
 *
 * An interpreter is supervised like a named process. Its standard input is a socket that carries
 * messages both ways, each a line of JSON and then `size` raw bytes. Between cells its output is
 * discarded. It is a writer (base/writers.h) only while it runs a cell. After that it is dormant if
 * it says that nothing in it can run, and otherwise a leftover until it does. */
#pragma once

#include "guest/exec/supervised_child.h"

/* From the interpreter: the end of a cell, or with a `size` of 0, that it has become dormant. */
#define INTERPRETER_REPORT(F)                                                                      \
    F(INTEGER, size)                                                                               \
    F(BOOL, is_dormant)                                                                            \
    F(BOOL, has_open_files) /* that the cell may have written with no inotify event */
MESSAGE(interpreter_report, INTERPRETER_REPORT)

enum interpreter_state {
    INTERPRETER_IDLE,
    INTERPRETER_RUNNING,  /* a cell */
    INTERPRETER_ANSWERED, /* and the cell has yet to release it */
    INTERPRETER_RETIRED,  /* it has been killed, and is freed once it has ended */
};

struct interpreter {
    enum interpreter_state state;
    TAILQ_ENTRY(interpreter) link; /* least recently used first */
    struct supervised_child child; /* which has its name */
    json_object *env;              /* of the latest request */
    json_object *variables;        /* all that this gave it */
    int outputs[2];
    int socket;
    struct buf unsent;
    struct buf received;
    size_t max_answer_bytes;
    struct buf answer; /* in INTERPRETER_ANSWERED */
    pid_t dormant_pid; /* or 0 */
};

/* NULL if there is none of that name that is not retired. */
struct interpreter *interpreter_named(const char *name);

bool interpreters_are_full(void);
struct interpreter *interpreter_oldest_idle(void); /* or NULL */

/* Starts one for the cell of an exec_request. NULL on failure. */
struct interpreter *interpreter_start(json_object *message, struct error *err);

/* Sends an idle one a cell. Writers must not be held. */
void interpreter_run(struct interpreter *self, const struct exec_request *request,
                     struct bytes code);

/* Whether it has read all of the latest cell, and so may have run it. */
bool interpreter_has_read_cell(const struct interpreter *self);

/* For the cell that has it. It becomes idle, unless it has ended. */
void interpreter_release(struct interpreter *self);

/* Kills an idle one with all its descendants. */
void interpreter_retire(struct interpreter *self);

void interpreters_watch(struct poller *poller);
void interpreters_serve(const struct poller *poller);
