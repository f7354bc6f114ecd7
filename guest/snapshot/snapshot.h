/* Saving and restoring the sandbox's files. A thread does the work, as it must block, keep its
 * index across a job's `kill -9 -1`, and run when no process can be started. These functions are
 * the event loop's side of it, and relay one request at a time.
 *
 *     watch ── marks ──> index <── scan ──> output ──> exchange ──> the channel
 *
 * docs/channel.md describes how changes are found. */
#pragma once

#include "guest/base/poller.h"
#include "lib/util/error.h"

/* Descriptors that the backend has passed, or -1. */
struct snapshot_fds {
    int inotify; /* an instance that is the guest's alone */

    /* The layers, if the roots are an overlay. Each has a directory for each root. */
    int upper;
    int lower;

    int chunks; /* if the files will be a lower layer: the directory that becomes its "chunks" */
    int image;  /* the layers of "/", if the backend has made it an overlay */
    int image_upper;
};

/* Call it with all signals blocked. */
bool snapshot_start(struct snapshot_fds fds, struct error *err);

void snapshot_open(uint32_t stream, json_object *request);
void snapshot_on_frame(const struct frame *frame);
void snapshot_on_disconnect(void);
void snapshot_serve(void);
