/* The roots of a marking: all that keeps a tenant's packs and skill objects alive.
 *
 * A snapshot passes from a history to a name, from either to a pin, and from a pin to another
 * history. Each holder is stored before the one before it lets go, so reading histories, names and
 * pins in that order misses nothing, however long it takes. Only the last step goes against that
 * order, and it ends when a collector removes the pin. So a marking starts over if another
 * collector has begun to sweep the tenant meanwhile. A sweep that began earlier removes only what
 * was garbage before the marking began. */
#pragma once

#include "worker/snapshot/gc/gc.h"
#include "worker/snapshot/snapshot.h"

struct root {
    const struct snapshot *snapshot;
    bool is_in_history;                      /* else it is a name's or a pin's */
    const struct snapshot_header *successor; /* in that history; NULL for the last entry */
};

/* The log that a session record names. */
struct open_log {
    uint64_t id;
    uint32_t first; /* of the entries that must keep their headers */
    uint32_t last;  /* the last entry that was visited, or 0; later commits are in flight */
};

enum root_step {
    ROOT_CONTINUE,
    ROOT_SKIP, /* the rest of its history */
    ROOT_FAIL,
};

/* All but `visit` may be NULL. A root may be visited more than once. */
struct root_visitor {
    enum root_step (*visit)(void *arg, const struct root *root, struct error *err);
    void (*on_start)(void *arg); /* again if it starts over */
    void (*on_record)(void *arg, const json_object *active_skills);
    void (*on_log)(void *arg, struct open_log log); /* after its history */
    bool (*skips_pin)(void *arg, const char *key);
    void (*on_abandon)(void *arg); /* a history or a tree was left unfinished */
    void *arg;
};

/* Blocks. Visits the histories, then the names, then the pins. It fails if any is unreadable, with
 * a message that says how to get rid of it. */
bool roots_visit(struct gc *gc, const struct repo *repo, struct root_visitor visitor,
                 struct error *err);

/* Blocks. Call it between a marking and the first removal of a pack or a pin. */
bool roots_begin_sweep(struct gc *gc, const char *tenant, struct error *err);
