/* A call to the guest as a pool thread sees it: blocking, with a sink and a source. Each step fails
 * with the guest's own error, CHANNEL_LOST, CANCELLED, or SANDBOX_FAILED if the guest stalls. */
#pragma once

#include "lib/fs/tar.h"
#include "worker/sandbox/channel.h"

struct work;

struct transfer {
    struct work *work;
    struct call call;
    int64_t timeout_ms; /* the longest wait for the guest; 0 for stall_sec */

    /* The loop's, and the thread's only while the loop has nothing to do with them. */
    bool (*attempt)(
        struct transfer *transfer); /* what the thread waits for; true once it is done */
    struct waiter *waiter;
    struct watch *timer;
    int64_t behind_us;  /* time spent waiting that moved bytes have not made up for */
    int64_t counted_us; /* when that was brought up to date */
    json_object *message;
    struct bytes unsent;
    struct buf arrived;
    bool ended;
    struct error failure;

    /* What the thread reads after a step. */
    struct buf lent;
    json_object *reply;
    struct buf raw;
    struct error outcome;
};

#define AUTO_TRANSFER CLEANUP(transfer_close)

/* A new request object for an operation. */
json_object *request_new(const char *op);

bool transfer_open(struct transfer *transfer, struct work *work, json_object *request,
                   struct bytes raw, struct error *err);
struct sink transfer_sink(struct transfer *transfer);
struct source transfer_source(struct transfer *transfer);

/* Waits for the reply, which lives as long as the transfer. `sent`, unless NULL, first ends the tar
 * stream that went to the guest. */
json_object *transfer_finish(struct transfer *transfer, const struct tar_totals *sent,
                             struct error *err);

/* The same after reading a tar from the guest, which must be the one that it says it sent. */
json_object *transfer_finish_reading(struct transfer *transfer, struct tar_reader *reader,
                                     struct error *err);
void transfer_close(struct transfer *transfer);

/* On the loop: fails the step that is waiting, and all later ones. */
void transfer_abort(struct transfer *transfer);

/* A whole call with no stream. Returns the reply for the caller to release. */
json_object *guest_ask(struct work *work, json_object *request, struct error *err);

/* False, with the error, if the reply is one. */
bool guest_reply_is_ok(const json_object *reply, struct error *err);
