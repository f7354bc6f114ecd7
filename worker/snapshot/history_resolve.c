/* From an id or a name to a snapshot. */
#include "worker/snapshot/history.h"

#include "lib/util/text.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/pins.h"

#define MAX_TRIES 4

struct lookup {
    const struct repo *repo;
    const struct snapshot *own; /* the last snapshot of a log that the caller writes, or NULL */
    struct snapshot *found;
    char *name; /* the name that it was found by, or NULL if it is in a history */
};

static void lookup_free(struct lookup *lookup)
{
    free(lookup->name);
}

static bool is_own_log(const struct lookup *lookup, struct pack_id entry)
{
    return lookup->own && lookup->own->entry.log == entry.log;
}

static bool check_history(const struct lookup *lookup, struct error *err)
{
    const struct snapshot *found = lookup->found;
    if (is_own_log(lookup, found->entry))
        return history_check(lookup->repo, lookup->own, found->entry, err);
    return history_check_session(lookup->repo, found->header.session, found->entry, err);
}

static bool find_in_history(const struct lookup *lookup, struct pack_id entry, struct error *err)
{
    bool is_own = is_own_log(lookup, entry);
    if (is_own && entry.seq == lookup->own->entry.seq) {
        snapshot_copy(lookup->found, lookup->own);
        return true;
    }
    if (is_own && !history_check(lookup->repo, lookup->own, entry, err))
        return false;
    if (snapshot_load(lookup->found, lookup->repo, entry, err))
        return is_own || check_history(lookup, err);
    if (err->code != ERROR_NOT_FOUND)
        return false;
    return error_set(
        err, ERROR_NOT_FOUND,
        "there is no snapshot %s: the id is mistyped, or the snapshot has expired, was "
        "purged, or went when its session was closed. Give a snapshot a name to keep it.",
        snapshot_id_of(entry).text);
}

static bool find_by_id(struct lookup *lookup, struct pack_id entry, struct error *err)
{
    if (!entry.seq) {
        snapshot_free(lookup->found);
        return true;
    }
    if (find_in_history(lookup, entry, err))
        return true;
    if (err->code != ERROR_NOT_FOUND && err->code != ERROR_DAMAGED)
        return false;
    struct error cause = *err;
    if (!names_find_id(lookup->found, &lookup->name, lookup->repo, entry, err))
        return false;
    if (!lookup->name)
        *err = cause;
    return lookup->name;
}

static bool find(struct lookup *lookup, const char *id_or_name, struct error *err)
{
    struct pack_id entry;
    mem_set(&lookup->name, NULL);
    if (snapshot_id_parse(id_or_name, &entry))
        return find_by_id(lookup, entry, err);
    if (text_starts(id_or_name, SNAPSHOT_ID_PREFIX))
        return error_set(err, ERROR_NOT_FOUND,
                         "\"%s\" is not a snapshot's id: copy the whole of a result's \"snapshot\"",
                         id_or_name);
    mem_set(&lookup->name, id_or_name);
    if (name_load(lookup->found, lookup->repo, id_or_name, err))
        return true;
    return err->code == ERROR_NOT_FOUND && name_fail_unknown(lookup->repo, id_or_name, err);
}

bool snapshot_resolve(struct snapshot *snapshot, const struct repo *repo, const char *id_or_name,
                      struct error *err)
{
    CLEANUP(lookup_free) struct lookup lookup = {.repo = repo, .found = snapshot};
    return find(&lookup, id_or_name, err);
}

static bool is_same_entry(const struct snapshot *a, const struct snapshot *b)
{
    return a->entry.log == b->entry.log && a->entry.seq == b->entry.seq;
}

static bool needs_pin(const struct snapshot *found, const struct snapshot *own)
{
    bool is_empty = !found->tree.root.length && !js_len(found->header.skills);
    return !is_empty && !is_same_entry(found, own);
}

/* NOT_FOUND if what has kept the snapshot from being collected no longer does. */
static bool check_source(const struct lookup *lookup, struct error *err)
{
    if (!lookup->name)
        return check_history(lookup, err);
    AUTO_SNAPSHOT struct snapshot named = {0};
    if (!name_load(&named, lookup->repo, lookup->name, err))
        return false;
    return is_same_entry(&named, lookup->found) ||
           error_set(err, ERROR_NOT_FOUND, "the name has been given to another snapshot");
}

/* The collector reads pins last. So if the source is still there once the pin is stored, every
 * collection sees at least one of the two. */
bool snapshot_resolve_pinned(struct snapshot *snapshot, const struct repo *repo,
                             const char *id_or_name, const struct snapshot *own,
                             struct pack_id destination, struct error *err)
{
    CLEANUP(lookup_free) struct lookup lookup = {.repo = repo, .own = own, .found = snapshot};
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        if (!find(&lookup, id_or_name, err))
            return false;
        if (!needs_pin(snapshot, own))
            return true;
        AUTO_FREE char *pin = pin_create(repo, snapshot, destination, err);
        if (!pin)
            return false;
        if (check_source(&lookup, err))
            return true;
        struct error ignored;
        store_remove(repo->store, pin, &ignored);
        if (err->code != ERROR_NOT_FOUND)
            return false;
    }
    return error_set(err, ERROR_STORE_FAILED,
                     "other jobs keep replacing the snapshot \"%s\": try again", id_or_name);
}
