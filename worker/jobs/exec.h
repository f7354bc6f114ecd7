/* The jobs that are one exec request to the guest, which remembers it: a command, a file job, and
 * the start of a process. exec_request.c makes the request, exec.c sees it through the guest, and
 * exec_stream.c passes on its output as it comes. */
#pragma once

#include "worker/sandbox/channel.h"
#include "worker/session/private.h"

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
    int64_t due_ms; /* after which every cut counts */
    bool overdue;
    bool over;          /* the call has ended */
    json_object *reply; /* NULL if the channel was cut */
    struct buf output;

    int cuts;    /* in quick succession */
    int repairs; /* how often it has been prepared again */
    struct exec_stream stream;
};

struct composer {
    struct work *work;
    const struct profile *profile;
    json_object *request;
    struct alias *aliases;
    size_t alias_count;
    json_object *rewritten;
};

/* For a job type's `compose`. The first adds the program, with its folder, variables and input. */
bool compose_program(struct composer *composer, struct error *err);
void compose_timeout(struct composer *composer);

/* A word of the job with its aliases rewritten, and a path that is then resolved against `base`.
 * The caller frees them. NULL on failure. */
char *compose_word(struct composer *composer, const char *word, struct error *err);
char *compose_path(struct composer *composer, const char *base, const char *path,
                   struct error *err);

/* Warns if the guest had to make the job's `workdir`, whose name may be a mistake. */
void exec_report_workdir(struct work *work, const json_object *reply);

/* Whether exec_compose is quick enough for the loop. */
bool exec_is_light(const struct work *work);

/* Makes work->exec and its request. Does no I/O. */
bool exec_compose(struct work *work, struct error *err);

/* The same for a request that only joins the command, and so cannot fail. */
void exec_compose_join(struct work *work);

/* For the task of any job. If a guest may have started the command, it sets *is_decided where
 * exec_send can get its outcome, and fails where it is lost and must not run again. */
bool exec_recover(struct work *work, bool *is_decided, struct error *err);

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
void exec_cut_stream(struct work *work);
