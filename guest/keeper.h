/* A keeper starts a job's program and is the subreaper of all that it spawns. So it can kill
 * exactly that job's descendants, whether or not they left its session.
 *
 * It is forked before the job arrives. If the job leaves nothing behind, it serves the next one
 * too. Otherwise it exits, and what the job left becomes the guest's, out of later keepers' reach.
 *
 * A job can kill its keeper. The two therefore share a page that says how far the job got, from
 * which the guest can take over. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "guest/guest.h"

/* The descriptors that describe a job. The first three are the program's own. */
enum { JOB_STDIN, JOB_STDOUT, JOB_STDERR, JOB_REQUEST, JOB_FD_COUNT };

struct keeper_page {
    atomic_int pid;      /* of the program; 0 before it starts; -1 once it must not */
    atomic_bool stop;    /* the guest wants the job killed */
    atomic_bool stopped; /* and the program had not ended by then */
    atomic_bool ended;
    atomic_int status; /* as from wait(), once `ended` */
};

struct keeper {
    pid_t pid; /* 0 if there is none */
    int socket;
    struct keeper_page *page;
};

/* What a keeper sends when its job is over. */
enum { KEEPER_STAYS = 's', KEEPER_LEAVES = 'l' };

bool keeper_fork(struct keeper *keeper, struct error *err);

/* False if the keeper is dead. */
bool keeper_give(struct keeper *keeper, const int fds[JOB_FD_COUNT]);
void keeper_stop_job(struct keeper *keeper);

/* Lets go of a keeper, which then exits. */
void keeper_release(struct keeper *keeper);

/* Kills the processes whose parent or session is `pid`, but not the caller. */
void kill_kin(pid_t pid);
