/* A backend makes a sandbox with the guest in it, opens a byte stream to that guest, and destroys
 * the sandbox. Everything above the stream is the same for all. Every call blocks, on a pool thread
 * or before the loop runs. */
#pragma once

#include "base/config.h"

/* What a worker lends to its backends. */
struct backend_host {
    const struct config *config;
    const char *home; /* a folder of this worker's own, which is removed after it */
    int guest;        /* a sealed file in memory with the guest program */
};

struct sandbox_order {
    const char *name; /* never used before */
    const char *tenant;
    const struct profile *profile;
    struct bytes settings; /* for the guest; secret */
};

struct backend {
    const char *name;

    /* Proves that sandboxes work here, or says how to make them. Returns the backend's state. */
    void *(*open)(const struct backend_host *host, struct error *err);
    void (*close)(void *state);

    /* Returns a handle once the guest is running. */
    void *(*create)(void *state, const struct sandbox_order *order, struct error *err);

    /* Returns a socket, or -1. */
    int (*attach)(void *handle, struct error *err);

    /* Ends every process and frees the handle. Appends what the guest has complained of, if any. */
    void (*destroy)(void *handle, struct buf *last_words);
};

extern const struct backend backend_bubblewrap;

#define BACKEND_COUNT 1

/* The backends that a config's profiles use, opened. */
struct backends {
    void *states[BACKEND_COUNT];
};

bool backends_open(struct backends *backends, const struct backend_host *host, struct error *err);
const struct backend *backends_find(const struct backends *backends, const char *name,
                                    void **state);
void backends_close(struct backends *backends);
