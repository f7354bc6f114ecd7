/* A snapshot: a tree of files with the active skills, as one entry of a session's log describes it.
 * docs/snapshot-format.md has the format. */
#pragma once

#include "lib/util/message.h"
#include "worker/snapshot/tree/file_tree.h"

#define SNAPSHOT_FORMAT 1
#define SNAPSHOT_ID_PREFIX "snap:" /* no name has a colon */

/* clang-format off */
/* The image that a tree's ROOTFS is a difference from. */
#define BASE_IMAGE(F)                                                                              \
    F(TEXT, id) F(TEXT, reference) /* as in struct image_pin */                                    \
    F(TEXT, name) F(TEXT, profile) /* under which it was configured */                             \
    F(BOOL, is_chosen)             /* by the session */                                            \
    F(BOOL, is_unpinned)           /* the session has asked for another since */
MESSAGE(base_image, BASE_IMAGE)

#define SNAPSHOT_HEADER(F)                                                                         \
    F(INTEGER, format)                                                                             \
    F(TEXT, id)                                                                                    \
    F(TEXT, session) /* its name, without the tenant */                                            \
    F(INTEGER, fence)                                                                              \
    F(INTEGER, at_ms)                                                                              \
    F(TEXT, job) /* the id of the job whose changes it has, if any */                                  \
    F(ANY, tree)                                                                                   \
    F(OBJECT, base_image, .fields = base_image_fields) /* if the tree has a ROOTFS */ \
    F(TEXT, capture)    /* the guest's name for these files; see proto/guest.h */                  \
    F(TEXTS, left_out)  /* paths that could not be saved, each with the cause */                   \
    F(TEXT, origin)     /* the id of another log's snapshot, while it has that one's files */      \
    F(TEXT, profile)                                                                               \
    F(ANY, choices)     /* the session's, as in lib/config/choices.h */                            \
    F(ANY, skills)      /* the catalog entries of the active skills, by name */                    \
    F(TEXTS, staged)    /* the skills that may be among its files */                               \
    F(ANY, post_commit) /* a request that the guest has yet to get */                              \
    /* The session's history; see history.h. None of the last four ever decreases. */             \
    F(INTEGER, previous)            /* the seq of the snapshot before it, or 0 */                  \
    F(INTEGER, previous_ended_ms)   /* when that one stopped being the last */                     \
    F(INTEGER, previous_retired_bytes) /* that one's `retired_bytes` */                            \
    F(INTEGER, previous_expires_ms) /* when that one leaves the history */                         \
    F(INTEGER, floor)               /* earlier entries have been purged */                         \
    F(INTEGER, retired_bytes)       /* what the log's trees have stopped referring to, in all */   \
    F(INTEGER, min_retired_bytes)   /* an entry with fewer is past history_mb */                   \
    /* As in worker/session/ledger.h. */                                                           \
    F(OBJECTS, ledger)  /* the jobs that have ended since the entry before */                      \
    F(OBJECTS, running) /* those whose changes it may have a part of, as `lost` */
MESSAGE(snapshot_header, SNAPSHOT_HEADER)
/* clang-format on */

/* All zeros is the empty snapshot, which every session starts from and no store holds. */
struct snapshot {
    struct pack_id entry;
    struct file_tree tree;
    struct snapshot_header header; /* borrowed from `object` */
    json_object *object;
};

#define AUTO_SNAPSHOT CLEANUP(snapshot_free)

struct snapshot_id {
    char text[40];
};

/* "snap:LOG-SEQ", or "snap:empty". */
struct snapshot_id snapshot_id_of(struct pack_id entry);
bool snapshot_id_parse(const char *text, struct pack_id *entry);

/* Replaces *snapshot with the one that a header describes, and takes over `object`. DAMAGED if it
 * is malformed, and STORE_FAILED if it has a later format. `key` is for the message. */
bool snapshot_parse(struct snapshot *snapshot, json_object *object, const char *key,
                    struct error *err);

/* Blocks. The same from a log entry. NOT_FOUND if that is missing, or has left the history. */
bool snapshot_load(struct snapshot *snapshot, const struct repo *repo, struct pack_id entry,
                   struct error *err);

/* Whether a load failed because of the entry, rather than the way to the store. */
static inline bool snapshot_is_unreadable(const struct error *err)
{
    return err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED;
}

/* Blocks. Sets *last to the seq of the log's last entry, or to 0 if it has none at or after `from`,
 * which is the `log_seq` of the session's record. */
bool snapshot_find_last(const struct repo *repo, uint64_t log, uint32_t from, uint32_t *last,
                        struct error *err);

const char *snapshot_capture(const struct snapshot *snapshot); /* never NULL */

void snapshot_copy(struct snapshot *to, const struct snapshot *from);
void snapshot_free(struct snapshot *snapshot); /* leaves the empty snapshot */
