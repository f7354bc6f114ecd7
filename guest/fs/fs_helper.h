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

/* `has_jobs` says that a command or a file job is running, or that a named process is starting. */
void fs_helper_watch(struct poller *poller, bool has_jobs);
void fs_helper_serve(const struct poller *poller, bool has_jobs);
