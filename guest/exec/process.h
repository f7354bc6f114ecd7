/* Named processes: programs that last across jobs. The guest keeps the latest of what each has
 * printed, and feeds it what was written to it. plea.h has the requests about them. */
#pragma once

#include "guest/exec/supervised_child.h"

/* The end of one output stream. */
struct backlog {
    int fd;
    struct buf kept;
    int64_t total;
};

struct process {
    char *name;
    char *run;         /* of the request that started it */
    char serial[9];    /* tells it from others that had its name */
    bool has_terminal; /* which is both `input` and the first output */
    bool is_stopping;
    bool is_superseded; /* another has its name */
    int holders;        /* it is not forgotten while it has any */
    json_object *end;   /* as from child_describe_end, once all its output is in */
    int64_t ended_ms;   /* on clock_ms, once there is an `end` */

    struct supervised_child child;
    struct backlog outputs[2];
    int input;
    struct buf unwritten;
    bool input_is_closing;
};

bool process_start(json_object *request, struct bytes input, struct error *err);

/* These return NULL if there is none. `index` counts from 0, oldest first. */
struct process *process_named(const char *name);
struct process *process_of_run(const char *run);
struct process *process_at(size_t index);

/* For a child of the guest too: the name of the process that leads this session. */
const char *process_name_of(pid_t session);

/* Whether a start has been answered whose program is not yet in /proc. */
bool processes_are_starting(void);

bool process_write(struct process *process, struct bytes data, bool is_last, struct error *err);
void process_resize(struct process *process, const json_object *request);
void process_stop(struct process *process);

/* Adds its name and its state. */
void process_describe(const struct process *process, json_object *reply);

void processes_on_child(pid_t pid, int status);
void processes_watch(struct poller *poller);
void processes_serve(const struct poller *poller);
