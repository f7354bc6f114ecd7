/* A session's sandbox. These block, and are for the session's task. */
#pragma once

#include "worker/channel.h"
#include "worker/state.h"

struct sandbox {
    char name[32];
    char secret[33];
    const struct backend *backend;
    void *handle;
    struct channel *channel;
    bool is_new;    /* no job has run in it, so it holds only what the worker put there */
    bool is_broken; /* its guest has misbehaved */
};

/* Whether there is a sandbox with a channel. For the loop too. */
bool sandbox_is_up(const struct session *session);

/* Attaches again if the channel is down. A sandbox that does not answer is destroyed. Returns
 * whether the session still has one. */
bool sandbox_mend(struct session *session);

/* Gives the session a sandbox that is up, and sets work->sandbox_state. */
bool sandbox_ensure(struct work *work, struct error *err);

void sandbox_destroy(struct session *session);
