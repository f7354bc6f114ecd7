/* A call to the guest from a pool thread: blocking, with a sink and a source for its tar stream.
 * Each step fails with the guest's own error, CHANNEL_LOST, CANCELLED, or SANDBOX_FAILED if the
 * guest stalls. */
#pragma once

#include "lib/fs/tar.h"
#include "worker/sandbox/context.h"
#include "worker/sandbox/sandbox.h"

/* The caller sets the first two members, and may set the next two. */
struct transfer {
    struct context *context;
    struct sandbox *sandbox;
    int64_t timeout_ms;  /* the longest wait for the guest; 0 for stall_sec */
    struct bytes unsent; /* raw bytes to send with the request */

    /* Accessed on the event loop thread, and by the caller's only before and after a step. */
    struct call call;
    bool (*try_step)(struct transfer *transfer); /* true once the step is done */
    struct waiter *waiter;
    struct watch *timer;
    int64_t stalled_us; /* time spent waiting that transferred bytes have not made up for */
    int64_t counted_us; /* when that was last updated */
    json_object *message;
    struct buf received;
    bool has_ended;
    struct error failure;

    /* What the caller's thread reads after a step. */
    struct buf chunk;
    json_object *reply;
    struct buf raw;
    struct error step_error;
};

#define AUTO_TRANSFER CLEANUP(transfer_close)

/* Takes over `request`. */
bool transfer_open(struct transfer *transfer, json_object *request, struct error *err);
struct sink transfer_sink(struct transfer *transfer);
struct source transfer_source(struct transfer *transfer);

/* Waits for the reply, which lives as long as the transfer. `sent`, unless NULL, first ends the tar
 * stream that went to the guest. */
json_object *transfer_finish(struct transfer *transfer, const struct tar_totals *sent,
                             struct error *err);

/* The same after reading a tar from the guest, whose totals must match the reply's. */
json_object *transfer_finish_reading(struct transfer *transfer, struct tar_reader *reader,
                                     struct error *err);
void transfer_close(struct transfer *transfer);

/* A whole call with no stream. Takes over `request`, and returns a reply for the caller to release.
 */
json_object *guest_call(struct context *context, struct sandbox *sandbox, json_object *request,
                        struct error *err);

/* False, with the error, if the reply is one. */
bool guest_reply_is_ok(const json_object *reply, struct error *err);
