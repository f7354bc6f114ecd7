/* A shim starts a job's program and is the subreaper of all that it spawns. So it can kill
 * exactly that job's descendants, whether or not they left its session.
 *
 * It is forked before the job arrives. If the job leaves nothing behind, it serves the next one
 * too. Otherwise it exits, and what the job left becomes the guest's, out of later shims' reach.
 *
 * A file job has no program: the shim does it itself, and so it costs no fork.
 *
 * A job can kill its shim. The two therefore share a page that says how far the job got, from
 * which the guest can take over. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "guest/base/poller.h"

enum { JOB_STDIN, JOB_STDOUT, JOB_STDERR, JOB_FD_COUNT };

struct shim_page {
    atomic_int pid;      /* of the program; 0 before it starts; -1 once it must not */
    atomic_bool stop;    /* the guest wants the job killed */
    atomic_bool stopped; /* and the program had not ended by then */
    atomic_bool sweep;   /* the guest wants the rest of it killed once the program has ended */
    atomic_bool ended;
    atomic_int status;       /* as from wait(), once `ended` */
    atomic_bool is_flushing; /* the job is over, and the shim waits for its writes */

    /* The job's request. A long one goes on in the file that this is the first page of. */
    size_t request_len;
    char request[];
};

struct shim {
    pid_t pid; /* 0 if there is none */
    int socket;
    int file;
    struct shim_page *page;
};

/* What a shim sends when its job is over, or the sandbox has no room for its program. */
enum { SHIM_STAYS = 's', SHIM_LEAVES = 'l', SHIM_FINDS_NO_ROOM = 'n' };

bool shim_fork(struct shim *shim, struct error *err);

/* False if the shim is dead, or there is no memory for the request. */
bool shim_give(struct shim *shim, struct bytes request, const int fds[JOB_FD_COUNT]);
void shim_stop_job(struct shim *shim);

/* Lets go of a shim, which then exits. */
void shim_release(struct shim *shim);
