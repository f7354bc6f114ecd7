#include "worker/snapshot/gc/roots.h"

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "worker/snapshot/gc/private.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/pins.h"

#define MAX_TRIES 8

struct scan {
    struct gc *gc;
    const struct repo *repo;
    struct root_visitor visitor;
};

struct history_scan {
    const struct scan *scan;
    struct snapshot successor; /* the entry that was visited last */
    bool has_failed;
    bool is_expired; /* the failure is of an entry that only the margin for clock skew keeps */
    struct error cause;
};

static void history_scan_free(struct history_scan *self)
{
    snapshot_free(&self->successor);
}

static void note_abandoned(const struct scan *scan)
{
    if (scan->visitor.on_abandon)
        scan->visitor.on_abandon(scan->visitor.arg);
}

static void note_gap(void *arg, struct pack_id entry, const struct error *cause)
{
    struct history_scan *self = arg;
    if (self->has_failed)
        return;
    self->has_failed = true;
    self->is_expired =
        self->successor.entry.seq && self->successor.header.previous_expires_ms <= clock_wall_ms();
    self->cause = *cause;
    error_prefix(&self->cause, "%s", snapshot_id_of(entry).text);
}

static bool visit_entry(void *arg, const struct snapshot *snapshot)
{
    struct history_scan *self = arg;
    const struct scan *scan = self->scan;
    if (self->has_failed)
        return false;
    struct root root = {.snapshot = snapshot,
                        .is_in_history = true,
                        .successor = self->successor.entry.seq ? &self->successor.header : NULL};
    struct error cause;
    enum root_step step = scan->gc->may_continue(scan->gc->arg, &cause)
                              ? scan->visitor.visit(scan->visitor.arg, &root, &cause)
                              : ROOT_FAIL;
    if (step == ROOT_FAIL)
        note_gap(self, snapshot->entry, &cause);
    else
        snapshot_copy(&self->successor, snapshot);
    return step == ROOT_CONTINUE;
}

/* Damage to an expired entry is ignored: a collector with a smaller margin may have been there. */
static bool check_history(const struct history_scan *self, const char *session, struct error *err)
{
    if (!self->has_failed)
        return true;
    *err = self->cause;
    if (err->code != ERROR_DAMAGED && err->code != ERROR_NOT_FOUND)
        return false;
    if (!self->is_expired)
        return error_prefix(err, "restore the object from a backup, or purge or close session %s",
                            session);
    note_abandoned(self->scan);
    return true;
}

static bool visit_log(const struct scan *scan, const struct session_record *record,
                      struct error *err)
{
    CLEANUP(history_scan_free) struct history_scan history = {.scan = scan};
    AUTO_SNAPSHOT struct snapshot last = {0};
    struct history_walk walk = {.margin_ms = scan->gc->config->gc_grace_sec * 1000,
                                .visit = visit_entry,
                                .on_gap = note_gap,
                                .arg = &history};
    if (!history_load_last(&last, scan->repo, record, note_gap, &history, err) ||
        !history_walk(scan->repo, &last, walk, err) ||
        !check_history(&history, record->session, err))
        return false;
    struct open_log log = {.id = record_log(record),
                           .first = MIN(history.successor.entry.seq, (uint32_t)record->log_seq),
                           .last = last.entry.seq};
    if (scan->visitor.on_log)
        scan->visitor.on_log(scan->visitor.arg, log);
    return true;
}

static bool visit_record(void *arg, const struct store_item *item, struct error *err)
{
    const struct scan *scan = arg;
    struct gc *gc = scan->gc;
    if (gc_kind_of(item->key) != GC_SESSIONS)
        return true;
    AUTO_SESSION_REFS struct session_refs refs = {0};
    bool would_be_gone = false;
    if (!gc->may_continue(gc->arg, err) || !gc_read_record(&refs, gc->store, item->key, err) ||
        (gc->dry_run && !gc_check_expiry(gc, &refs, &would_be_gone, err)))
        return false;
    if (would_be_gone)
        return true;
    if (scan->visitor.on_record)
        scan->visitor.on_record(scan->visitor.arg, refs.skills);
    struct session_record record = session_record_read(refs.record);
    return !record_log(&record) || visit_log(scan, &record, err);
}

/* Visits a name or a pin. */
static bool visit_detached(const struct scan *scan, const char *key, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    if (!scan->gc->may_continue(scan->gc->arg, err))
        return false;
    if (!snapshot_load_detached(&snapshot, scan->repo, key, err))
        return err->code == ERROR_NOT_FOUND; /* it has just been removed */
    struct root root = {.snapshot = &snapshot};
    return scan->visitor.visit(scan->visitor.arg, &root, err) != ROOT_FAIL;
}

static bool visit_name(void *arg, const char *name, struct error *err)
{
    const struct scan *scan = arg;
    AUTO_FREE char *key = name_key(scan->repo->tenant, name);
    if (visit_detached(scan, key, err))
        return true;
    if (err->code == ERROR_DAMAGED)
        error_prefix(err, "restore the object from a backup, or delete the snapshot \"%s\"", name);
    return false;
}

static bool visit_pin(void *arg, const struct store_item *item, struct error *err)
{
    const struct scan *scan = arg;
    struct pack_id destination;
    if (!pin_destination_of_key(item->key, &destination) ||
        (scan->visitor.skips_pin && scan->visitor.skips_pin(scan->visitor.arg, item->key)) ||
        visit_detached(scan, item->key, err))
        return true;
    if (err->code == ERROR_DAMAGED)
        error_prefix(err, "restore the object from a backup, or remove the pin %s", item->key);
    return false;
}

static bool visit_once(struct scan *scan, struct error *err)
{
    const struct repo *repo = scan->repo;
    AUTO_FREE char *records = mem_printf("%s/" BLOB_DIR_SESSIONS, repo->tenant);
    AUTO_FREE char *pins = mem_printf("%s/" BLOB_DIR_PINS, repo->tenant);
    if (scan->visitor.on_start)
        scan->visitor.on_start(scan->visitor.arg);
    return store_list(repo->store, records, visit_record, scan, err) &&
           names_each(repo, visit_name, scan, err) &&
           store_list(repo->store, pins, visit_pin, scan, err);
}

static bool call_script(struct gc *gc, struct gc_sweep_args args, struct gc_sweep_reply *reply,
                        struct error *err)
{
    if (!script_wait(gc->redis, script_gc_sweep_into(&args, reply), err))
        return error_prefix(err, "asking Redis about other collectors");
    return reply->verdict == SCRIPT_OK || gc_fail_empty_redis(err);
}

bool roots_visit(struct gc *gc, const struct repo *repo, struct root_visitor visitor,
                 struct error *err)
{
    struct scan scan = {.gc = gc, .repo = repo, .visitor = visitor};
    struct gc_sweep_args args = {.tenant = repo->tenant};
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        AUTO_REPLY struct gc_sweep_reply before = {0};
        AUTO_REPLY struct gc_sweep_reply after = {0};
        if (!call_script(gc, args, &before, err))
            return false;
        struct error cause;
        bool is_complete = visit_once(&scan, &cause);
        if (!is_complete)
            note_abandoned(&scan);
        if (!call_script(gc, args, &after, err))
            return false;
        if (text_equal(before.latest, after.latest) || SWITCHED_OFF("gc_sweep_check")) {
            if (!is_complete)
                *err = cause;
            return is_complete;
        }
    }
    return error_set(err, ERROR_CONFLICT, "other collectors keep sweeping it: try again");
}

bool roots_begin_sweep(struct gc *gc, const char *tenant, struct error *err)
{
    AUTO_REPLY struct gc_sweep_reply reply = {0};
    return call_script(gc, (struct gc_sweep_args){.tenant = tenant, .begins = true}, &reply, err);
}
