/* A shim starts a job's program and is the subreaper of everything that it spawns. It can therefore
 * kill exactly that job's descendants, even those that left its session.
 *
 * One idle shim is forked before its job arrives. If the job leaves no process behind, the shim is
 * reused. Otherwise it exits, and the leftovers are reparented to the guest, where no later shim
 * kills them.
 *
 * A file job has no program: the shim performs it, so it costs no fork.
 *
 * A job can kill its shim. The guest and the shim therefore share a page that records the job's
 * progress, from which the guest can take over. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "guest/exec/program.h"

struct shim_page {
    atomic_int pid;             /* of the program; 0 before it starts; -1 once it must not start */
    atomic_bool stop;           /* set by the guest: kill the job */
    atomic_bool kill_leftovers; /* set by the guest: kill the descendants once the program ends */
    atomic_bool wants_check;    /* set by the guest: check the storage now, and report that */
    atomic_bool stopped;        /* `stop` came before the program had ended */
    atomic_bool ended;
    atomic_int sudo_clients; /* connections that wait in the socket */
    atomic_int status;       /* as from wait(), once `ended` */
    atomic_bool is_flushing; /* the job is over, and the shim waits for the storage check */

    /* The job's request. A long one continues in the file whose first page this is. */
    size_t request_len;
    char request[];
};

struct shim {
    pid_t pid; /* 0 if there is none */
    int socket;
    int file;
    struct shim_page *page;
};

/* The byte that a shim sends when its job is over or could not be started, or after a check. */
enum { SHIM_REUSABLE = 'r', SHIM_EXITING = 'e', SHIM_OUT_OF_PIDS = 'p', SHIM_CHECKED = 'c' };

/* Takes the idle shim, or forks one. */
bool shim_acquire(struct shim *shim, struct error *err);

/* False if the shim is dead, or there is no memory for the request. */
bool shim_send_job(struct shim *shim, struct bytes request, const int fds[JOB_FD_COUNT]);
void shim_stop_job(struct shim *shim);
void shim_request_check(struct shim *shim);

/* Has the shim start a monitor for a client of sudo. One whose job is ending drops it. */
void shim_send_sudo_client(struct shim *shim, int client);

/* Closes the guest's end, which makes the shim exit. */
void shim_release(struct shim *shim);

/* Keeps a reusable shim as the idle one, or releases it if there already is one. */
void shim_recycle(struct shim *shim);

/* Asks for an idle shim. shim_prefork forks it, once the loop has sent its replies. */
void shim_request_idle(void);
void shim_prefork(void);

void shim_on_wait(pid_t pid, int status);
