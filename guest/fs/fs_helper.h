/* The fs helper is a child process that runs one operation of op.h with plain blocking code. The
 * guest relays between the channel and the child's pipes, within credit.
 *
 * One runs at a time. One that is cancelled loses its pipes and cleans up after itself; the next
 * waits until it has exited. */
#pragma once

#include <sys/types.h>

#include "guest/base/poller.h"
#include "lib/util/error.h"

bool fs_helper_init(struct error *err);

/* `retain_sec` is the age at which the operation `expire` removes an attachment. */
void fs_helper_open(uint32_t stream, json_object *request, int64_t retain_sec);
void fs_helper_on_frame(const struct frame *frame);
void fs_helper_on_disconnect(void);
void fs_helper_on_wait(pid_t pid, int status);

/* What the jobs beside the fs helper are doing. A halt or a save would miss a program that is not
 * yet in /proc, and so may wait. The worker bounds that wait. */
struct job_activity {
    bool has_commands; /* or file jobs */
    bool has_starting_process;
    uint64_t starts; /* of commands, file jobs and named processes, so far */
};

void fs_helper_watch(struct poller *poller, struct job_activity jobs);
void fs_helper_serve(const struct poller *poller, struct job_activity jobs);
