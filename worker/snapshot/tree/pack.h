/* Packs: the store's objects that hold the pieces of file trees. A *piece* is a chunk of a file or
 * a node of a tree, compressed by itself. docs/snapshot-format.md has the format. Every call
 * blocks.
 *
 * Each pack belongs to the one commit of a session's log that wrote it. Part 0 is the log entry
 * itself, which also has a header. Later commits, of any of the tenant's sessions, refer to its
 * pieces. The garbage collector rewrites a pack under the same key without the pieces that nothing
 * refers to, and references to the others stay valid. */
#pragma once

#include "lib/store/store.h"

#define BLOB_DIR_LOGS "logs"
#define LOG_SHARD_ENTRIES 256 /* consecutive commits that share a directory */

struct piece_cache;

/* One tenant's part of the store. The caller fills it in; all but the first two may be NULL. */
struct repo {
    struct store *store;
    const char *tenant;
    struct piece_cache *cache;
    bool checks_store; /* it only fills the cache, which would hide damage in the store */

    /* Called whenever work has advanced, at least once for each request to the store. A failure
     * stops the work. */
    bool (*on_progress)(void *arg, struct error *err);
    void *arg;
};

/* A size-bounded LRU cache in memory, of nodes and of the pieces in recent log entries. It is
 * thread-safe, and keeps tenants apart. */
struct piece_cache *piece_cache_new(size_t max_bytes);
void piece_cache_free(struct piece_cache *cache); /* takes NULL */

struct pack_id {
    uint64_t log;  /* random, and never 0 */
    uint32_t seq;  /* from 1 */
    uint32_t part; /* random, or 0 for the log entry */
};

struct piece_ref {
    struct pack_id pack;
    uint32_t offset; /* where it was first written, which identifies it in its pack */
    uint32_t length; /* in the pack; 0 for no piece */
    uint8_t level;   /* how often it has been compacted; see tree_editor.h */
    unsigned char digest[DIGEST_BYTES]; /* of its uncompressed bytes */
};

/* TENANT/logs/LOG/SHARD/SEQ for an entry, and the same with ".PART" for another pack. SHARD is
 * SEQ / LOG_SHARD_ENTRIES. The caller frees them. */
char *pack_key(const char *tenant, struct pack_id id);
char *pack_shard_prefix(const char *tenant, uint64_t log, uint32_t seq);

/* False if the key is not that of a pack. */
bool pack_id_of_key(const char *key, struct pack_id *id);

/* Reads the header of a log entry, and verifies it. NOT_FOUND if the entry is missing or has had
 * its header removed, and DAMAGED if it is corrupt. */
bool pack_read_header(const struct repo *repo, struct pack_id id, struct buf *header,
                      struct error *err);

/* Appends the bytes of a piece, and verifies them. A missing or corrupt one is DAMAGED, with the
 * pack's key in the message. */
bool pack_read_piece(const struct repo *repo, const struct piece_ref *ref, struct buf *out,
                     struct error *err);

/* The size of a pack without a header, whose pieces have these lengths in all. */
int64_t pack_size_for(size_t pieces, int64_t piece_bytes);

struct pack_pruning {
    bool keeps_header;
    bool (*keeps_piece)(void *arg, uint32_t offset);
    void *arg;
    bool dry_run;
    int64_t freed_bytes; /* set by pack_prune */
    bool is_removed;     /* likewise */
};

/* Rewrites a pack without what is not kept, or removes it if nothing is. It writes nothing if all
 * is kept, and a missing pack is no error. One that cannot be parsed is DAMAGED, and stays. */
bool pack_prune(const struct repo *repo, struct pack_id id, struct pack_pruning *pruning,
                struct error *err);
