/* The blob store: named objects that last. Every call blocks, and any thread may make one.
 * docs/storage.md describes the keys. A missing object is NOT_FOUND. */
#pragma once

#include "lib/config/config.h"
#include "lib/fs/spool.h"

struct store {
    const struct store_kind *kind;
    char *spool_dir;     /* where spools must lie to be published here */
    struct cache *cache; /* of skills' objects, or NULL */
};

/* An object that is open for reading. */
struct object {
    const struct store_kind *kind;
    int64_t size;
};

/* What a document looked like when it was read. Empty if it did not exist. */
struct store_version {
    char text[128];
};

struct store_item {
    const char *key;
    int64_t size;
    int64_t modified_ms;
};

typedef bool store_item_fn(void *arg, const struct store_item *item, struct error *err);

/* One kind of store. The functions below say what each member promises. */
struct store_kind {
    bool is_remote;
    struct object *(*open)(struct store *store, const char *key, struct error *err);
    ssize_t (*read)(struct object *object, int64_t offset, void *data, size_t len,
                    struct error *err);
    void (*close)(struct object *object);
    bool (*publish)(struct store *store, const char *key, struct spool *spool, struct error *err);
    bool (*load)(struct store *store, const char *key, struct buf *out,
                 struct store_version *version, struct error *err);
    bool (*swap)(struct store *store, const char *key, struct bytes data,
                 const struct store_version *version, struct error *err);
    bool (*discard)(struct store *store, const char *key, const struct store_version *version,
                    struct error *err);
    bool (*list)(struct store *store, const char *prefix, store_item_fn *fn, void *arg,
                 struct error *err);
    bool (*modified)(struct store *store, const char *key, int64_t *ms, struct error *err);
    bool (*remove)(struct store *store, const char *key, struct error *err);
    bool (*prune)(struct store *store, const char *prefix, struct error *err); /* may be NULL */
    char *(*presign)(struct store *store, const char *key, int64_t seconds);   /* may be NULL */
    bool (*check_present)(struct store *store, struct error *err);             /* may be NULL */
    void (*free)(struct store *store);
};

#define STORE_SPOOLS ".tmp"      /* in a folder store */
#define STORE_WRITERS ".writers" /* there, for compare-and-swap */
#define STORE_LOCK ".lock"       /* there, after the key of a document */
#define STORE_DOCUMENT_MAX ((size_t)(64 * MIB))
#define AUTO_STORE CLEANUP(store_cleanup)
#define AUTO_OBJECT CLEANUP(object_cleanup)

/* Opens the store that the setting `blobs` names. */
struct store *store_open(const struct config *config, struct error *err);
struct store *store_open_dir(const char *path, struct error *err);
struct store *store_open_s3(const struct config *config, struct error *err);
void store_cleanup(struct store **store);

/* Gives a remote store a local folder for its spools, and for a cache of up to `cache_bytes`. Call
 * it before any other thread has the store. */
void store_use_folder(struct store *store, const char *dir, int64_t cache_bytes);

struct object *store_get(struct store *store, const char *key, struct error *err);

/* A local file as an object. */
struct object *object_open_file(const char *path, struct error *err);

/* Reads at least one byte unless `offset` is at the end. Returns -1 on failure. */
ssize_t object_read(struct object *object, int64_t offset, void *data, size_t len,
                    struct error *err);
void object_cleanup(struct object **object);

bool store_spool(struct store *store, struct spool *spool, struct error *err);

/* Makes a spool's bytes the object, all at once and durably. The spool is one of store_spool. */
bool store_publish(struct store *store, const char *key, struct spool *spool, struct error *err);

/* Reads a small document that changes. A missing one reads as empty. */
bool store_load(struct store *store, const char *key, struct buf *out,
                struct store_version *version, struct error *err);

/* Replaces a document if it is still at `version`, and is CONFLICT otherwise. */
bool store_swap(struct store *store, const char *key, struct bytes data,
                const struct store_version *version, struct error *err);

/* Removes a document, on the same condition. */
bool store_discard(struct store *store, const char *key, const struct store_version *version,
                   struct error *err);

/* Visits the objects below a folder-like `prefix`, which may be "". `fn` may remove them. */
bool store_list(struct store *store, const char *prefix, store_item_fn *fn, void *arg,
                struct error *err);

/* When the object was last written, in milliseconds since 1970. */
bool store_modified(struct store *store, const char *key, int64_t *ms, struct error *err);
bool store_remove(struct store *store, const char *key, struct error *err);

/* Removes what is left of a prefix whose objects are gone: in a folder store, its folders. */
bool store_prune(struct store *store, const char *prefix, struct error *err);

/* A URL that reads the object without credentials, or NULL if this kind of store has none. */
char *store_presign(struct store *store, const char *key, int64_t seconds);
