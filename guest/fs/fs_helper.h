/* Every request but exec and process is an errand: a child process that runs one operation of
 * ops.h, with plain blocking code. The guest relays between the channel and the child's pipes,
 * within credit.
 *
 * One errand runs at a time. One that is cancelled loses its pipes and cleans up after itself; the
 * next waits until it has. */
#pragma once

#include <sys/types.h>

#include "guest/base/poller.h"

void fs_helper_start(void);

/* The age at which the operation `expire` removes an attachment. */
void fs_helper_set_retention(int64_t turn_retain_sec);

bool fs_helper_open(uint32_t stream, json_object *request, struct error *err);
void fs_helper_on_frame(const struct frame *frame);
void fs_helper_on_disconnect(void);
void fs_helper_on_child(pid_t pid, int status);
void fs_helper_watch(struct poller *poller);
void fs_helper_serve(const struct poller *poller);
