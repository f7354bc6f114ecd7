/* The blob GC: removes unreferenced objects from the blob store. docs/storage.md has the rules. */
#pragma once

#include "coord/scripts.h"
#include "lib/store/store.h"

enum gc_kind {
    GC_BLOBS,
    GC_SKILLS,
    GC_SESSIONS,
    GC_SNAPSHOTS,
    GC_CHECKPOINTS,
    GC_SPOOLS,
    GC_KINDS
};

struct gc_totals {
    int64_t count;
    int64_t bytes;
};

struct gc {
    const struct config *config;
    struct store *store;
    struct redis *redis;
    const char *tenant; /* "" for all, and for the spools */
    bool dry_run;       /* only count */
    bool snapshots_only;
    int64_t room_bytes; /* what should fit in the tenant's quota afterwards */

    bool (*may_continue)(void *arg, struct error *err); /* called for each object */
    void *arg;

    struct gc_totals seen[GC_KINDS];
    struct gc_totals removed[GC_KINDS];
    int64_t problems; /* logged, such as unreadable objects; all that they may refer to is kept */
};

/* Blocks. Logs unreadable objects and continues. If Redis cannot be read it fails, having removed
 * nothing that Redis might refer to. The totals are valid either way. Any number of collections
 * may run at once, and each may be paused for any time. */
bool gc_run(struct gc *gc, struct error *err);
