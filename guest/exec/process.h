/* Named processes: programs that last across jobs. The guest keeps the latest output of each, and
 * buffers its input. process_request.h serves the requests about them. */
#pragma once

#include "guest/exec/backlog.h"
#include "guest/exec/readers.h"
#include "guest/exec/supervised_child.h"

enum process_phase {
    PROCESS_RUNNING,
    PROCESS_STOPPING, /* it has been signalled */
    PROCESS_ENDED,    /* and all its output has been read */
};

struct process {
    enum process_phase state;
    char *name;
    char *run;         /* of the request that started it */
    char serial[9];    /* distinguishes it from earlier processes of the same name */
    bool has_terminal; /* which is both `input` and the first output */
    bool is_lossless;  /* its output is kept until it is acknowledged */
    pid_t pid;         /* 0 until the program has started */
    bool made_workdir;
    bool was_halted;
    bool is_superseded; /* a newer process has its name */
    int references;     /* open requests, which keep it from being freed */

    /* Until it ends. */
    char *label;
    size_t request_bytes;

    /* Valid in PROCESS_ENDED. */
    bool timed_out;
    int64_t ended_ms; /* on clock_ms */

    struct supervised_child child;
    struct backlog outputs[2];
    struct readers readers;
    int input;
    struct buf unwritten;
    bool input_is_closing;
    size_t line_len;      /* of terminal.h */
    size_t dropped_input; /* what the terminal has cut from the latest input */
};

/* Starts the process that an exec_request names. NULL on failure. */
struct process *process_start(json_object *message, struct bytes input, struct error *err);

/* These return NULL if there is none. `index` counts from 0, oldest first. */
struct process *process_named(const char *name);
struct process *process_of_run(const char *run);
struct process *process_with_pid(int64_t pid); /* that has not ended */
struct process *process_at(size_t index);

bool process_write(struct process *process, struct bytes data, bool is_last, struct error *err);
void process_resize(struct process *process, int64_t rows, int64_t columns); /* 0 keeps a size */
void process_stop(struct process *process);
bool process_signal(struct process *process, int signal, struct error *err);

/* A reply with the state of `process`, which may be NULL. */
struct process_reply process_describe(const struct process *process);

/* Notes that a `halt` is about to kill those that run. */
void processes_note_halt(void);

void processes_watch(struct poller *poller);
void processes_serve(const struct poller *poller);
