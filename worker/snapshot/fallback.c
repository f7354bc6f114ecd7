/* Snapshots share most of their pieces. So that each of them is not read in full, the damaged
 * pieces are remembered, and a snapshot that refers to one is passed over. */
#include "worker/snapshot/fallback.h"

#include <string.h>

#include "worker/snapshot/history.h"

#define MAX_DAMAGED_PIECES 1024

struct search {
    const struct repo *repo;
    const struct repo *cached; /* the same, for the many walks that only look for known damage */
    struct snapshot *whole;
    bool is_found;
    struct error failure; /* of the latest snapshot that was tried */
    struct piece_ref damaged[MAX_DAMAGED_PIECES];
    size_t damaged_count;
};

static bool is_same_piece(const struct piece_ref *a, const struct piece_ref *b)
{
    return a->pack.log == b->pack.log && a->pack.seq == b->pack.seq &&
           a->pack.part == b->pack.part && a->offset == b->offset;
}

static enum piece_step reject_damaged(void *arg, const struct piece_ref *ref, bool is_node,
                                      struct error *err)
{
    (void)is_node;
    const struct search *search = arg;
    for (size_t i = 0; i < search->damaged_count; i++)
        if (is_same_piece(ref, &search->damaged[i])) {
            error_set(err, ERROR_DAMAGED, "it has a damaged piece");
            return PIECE_FAIL;
        }
    return PIECE_ENTER;
}

/* Reads only the chunks of the pack that the failure names. */
static enum piece_step remember_damaged(void *arg, const struct piece_ref *ref, bool is_node,
                                        struct error *err)
{
    struct search *search = arg;
    AUTO_FREE char *key = pack_key(search->repo->tenant, ref->pack);
    AUTO_BUF struct buf data = {0};
    if (is_node || !strstr(search->failure.message, key) ||
        pack_read_piece(search->repo, ref, &data, err))
        return PIECE_ENTER;
    if (err->code == ERROR_DAMAGED && search->damaged_count < MAX_DAMAGED_PIECES)
        search->damaged[search->damaged_count++] = *ref;
    return PIECE_FAIL;
}

static bool ignore_change(void *arg, const struct change *change, struct error *err)
{
    (void)arg, (void)change, (void)err;
    return true;
}

static bool try_snapshot(void *arg, const struct snapshot *snapshot)
{
    struct search *search = arg;
    const struct repo *repo = search->repo;
    struct piece_visitor known = {.visit = reject_damaged, .arg = search};
    struct piece_visitor unknown = {.visit = remember_damaged, .arg = search};
    if (!file_tree_each_piece(search->cached, &snapshot->tree, known, &search->failure))
        return search->failure.code == ERROR_DAMAGED;
    if (file_tree_send(repo, &(struct file_tree){0}, &snapshot->tree,
                       (struct change_sink){ignore_change}, &search->failure)) {
        snapshot_copy(search->whole, snapshot);
        search->is_found = true;
        return false;
    }
    if (search->failure.code != ERROR_DAMAGED)
        return false;
    struct error ignored;
    file_tree_each_piece(repo, &snapshot->tree, unknown, &ignored);
    return true;
}

bool fallback_find(struct snapshot *whole, const struct repo *repo, const struct snapshot *last,
                   struct error *err)
{
    AUTO_FREE struct search *search = mem_alloc(sizeof *search);
    struct repo uncached = *repo;
    uncached.checks_store = true;
    search->cached = repo;
    search->repo = &uncached;
    search->whole = whole;
    error_set(&search->failure, ERROR_DAMAGED, "no snapshot is readable");
    if (!history_each(repo, last, try_snapshot, search, err))
        return false;
    if (!search->is_found)
        *err = search->failure;
    return search->is_found;
}
