/* What a blocking operation knows of its caller: whose it is, and whether it is still wanted. */
#pragma once

#include "lib/obs/log.h"
#include "lib/store/blob.h"
#include "worker/sandbox/services.h"

struct context {
    struct services *services;
    const char *session_key;     /* TENANT:SESSION */
    struct log_subject subject;  /* its `tenant` is never NULL */
    const atomic_bool *disowned; /* set once the session is no longer this worker's */
    atomic_bool cancelled;
    _Atomic int64_t progress_ms; /* on clock_ms: when a save or a restore last advanced */
    atomic_bool awaits_guest;

    /* Set by the operation that is waiting for a guest. Accessed only on the event loop thread. */
    loop_fn *interrupt;
    void *interrupt_arg;
};

/* False, with CANCELLED, once the operation should stop. `context` is void for callbacks. */
bool context_may_continue(const void *context, struct error *err);

/* Blocks until the worker has its lease. False, with CANCELLED, if it loses the session first. */
bool context_await_lease(const struct context *context, struct error *err);

/* On the loop, after `cancelled` or `disowned` was set: ends any wait for a guest. */
void context_interrupt(struct context *context);

struct blob_dir context_blob_dir(const struct context *context, const char *name);
