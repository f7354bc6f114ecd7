/* The exec job. exec_request.c turns it into a request, exec.c sees that through the guest, and
 * exec_stream.c passes on its output as it comes. */
#pragma once

#include "worker/channel.h"
#include "worker/state.h"

struct exec_stream {
    struct buf pending[2]; /* stdout and stderr; the guest's credit bounds them */
    int first;             /* the one that has waited longer */
    int64_t count;
    int64_t total;
    size_t owed; /* credit for the chunk that is in Redis's hands */
    bool sending;
    bool blocked; /* Kafka is behind */
    bool resumed; /* while a chunk was being sent */
    bool is_cut;
    bool lossy;
};

struct exec {
    json_object *request;
    struct buf input;
    bool base64;

    struct call call;
    struct watch *deadline;
    int64_t sent_ms;
    bool overdue;
    bool over;          /* the call has ended */
    json_object *reply; /* NULL if the channel was cut */
    struct buf output;

    int cuts;    /* in quick succession */
    int repairs; /* that the guest asked for before it would run the command */
    struct exec_stream stream;
};

/* Whether exec_compose is quick enough for the loop. */
bool exec_is_light(const struct work *work);

/* Makes work->exec and its request. Does no I/O. */
bool exec_compose(struct work *work, struct error *err);

/* On the loop. exec_send ends in session_on_ran or session_needs_task. */
void exec_send(struct work *work);
void exec_cancel(struct work *work);
void exec_free(struct exec *exec);

/* Called by exec_stream.c when it has nothing more to send. */
void exec_on_stream_idle(struct work *work);

/* exec_stream.c */
void exec_stream_add(struct work *work, enum frame_type type, struct bytes data);
void exec_stream_pump(struct work *work);
void exec_resume_output(struct work *work);

/* Sets `key` to bytes in the job's encoding. Returns whether any were replaced. */
bool exec_set_output(const struct exec *exec, json_object *object, const char *key,
                     struct bytes data);
