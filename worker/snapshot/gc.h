/* Removes from the blob store what nobody needs any more. docs/storage.md has the rules. */
#pragma once

#include "lib/redis/redis.h"
#include "lib/store/store.h"

enum gc_kind { GC_BLOBS, GC_SKILLS, GC_SESSIONS, GC_CHECKPOINTS, GC_SPOOLS, GC_KINDS };

struct gc_tally {
    int64_t count;
    int64_t bytes;
};

struct gc {
    const struct config *config;
    struct store *store;
    struct redis *redis;
    const char *tenant; /* "" for all, and for the spools */
    bool dry_run;       /* only count */

    /* Sends a command and waits. Calls `fn` only with a reply that is no error. */
    bool (*ask)(void *arg, struct command *command, redis_fn *fn, void *fn_arg, struct error *err);
    bool (*may_continue)(void *arg, struct error *err); /* asked for each object */
    void *arg;

    struct gc_tally seen[GC_KINDS];
    struct gc_tally removed[GC_KINDS];
    int64_t
        refused; /* catalogs and records that cannot be read, and so spare all they might name */
};

/* Blocks. It logs what it cannot read, and goes on. If Redis cannot be read it fails, having
 * removed nothing that Redis might have spared. The tallies hold either way. */
bool gc_run(struct gc *gc, struct error *err);
