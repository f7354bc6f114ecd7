/* One sandbox and its channel, whoever has it. The calls block, unless they say otherwise. */
#pragma once

#include "lib/util/text.h"
#include "worker/sandbox/channel.h"
#include "worker/session/private.h"

struct sandbox {
    struct worker *worker;
    struct backend_instance *instance;
    char name[32];
    char secret[33];
    char life[LIFE_SIZE]; /* changes if its guest is started anew */
    struct channel *channel;

    struct asides *asides; /* the loop's: those that use the channel, or NULL */

    /* What it was made from. */
    char profile[WORD_MAX + 1];
    struct digest signature;
    int64_t revision;

    /* Its session's. */
    bool is_ready;    /* it holds the session's workspace */
    bool is_vetted;   /* its spec will do for the session's profile */
    bool is_new;      /* it holds only what the worker put there */
    bool is_broken;   /* its guest has misbehaved */
    bool has_starved; /* a command ran out of memory, of which its runtime will tell for ever */
    char stamp[64];   /* of its workspace at the latest checkpoint, if that is known */
};

/* Who wants a sandbox, and is told on the loop when its idle channel is cut. */
struct holder {
    const char *tenant;
    int64_t fence;
    bool (*may_continue)(const void *arg, struct error *err);
    const void *arg;
    loop_fn *on_cut;
    void *cut_arg;
};

/* Covers what is fixed when a sandbox is made. These three do not block. */
struct digest spec_signature(const struct profile *profile);
int64_t spec_revision(const struct worker *worker, const struct profile *profile);

/* Names one of the instance's profile, which does not exist yet. */
struct sandbox *sandbox_new(struct worker *worker, struct backend_instance *instance);

/* Creates it, and attaches. After a failure the caller destroys it. */
bool sandbox_start(struct sandbox *sandbox, const struct holder *holder, struct error *err);

/* Tries until the sandbox is known to be gone or `timeout_sec` have passed, and only while the
 * worker has its lease. `exit_info` is filled in after a failure, and if the guest is a new one. */
bool sandbox_attach(struct sandbox *sandbox, const struct holder *holder, double timeout_sec,
                    struct exit_info *exit_info, struct error *err);

/* Takes NULL, and does not block. */
bool sandbox_is_up(const struct sandbox *sandbox);

/* Closes the channel and frees the memory. The sandbox lives on. Takes NULL. */
void sandbox_release(struct sandbox *sandbox);

/* The same, and destroys it. Redis must have it as retired, or as not yet ready. */
void sandbox_destroy(struct sandbox *sandbox);
