/* The cache's files, which several workers use at once. They are in STATE_DIR/images-OWNER, where
 * OWNER is image_uid_base for root, and else the worker's user. No other user can enter it.
 *
 *     image-HEX/rootfs      the image with the id sha256:HEX
 *     image-HEX/about.json  its Env and size
 *     name-HEX              what a reference or a path last stood for; HEX is the name's digest
 *     work-HEX/             a download, or an image that is being unpacked or removed
 *
 * An image is in use while its directory is locked, or about.json has a second link: that of a
 * sandbox. The directory's time is that of its last use. Whoever works in a work directory locks
 * it, so one that is not locked was left by a crash. */
#pragma once

#include <stdatomic.h>

#include "worker/backend/image/cache.h"

struct image_store {
    char *path;
    int64_t first_id;  /* image_uid_base, or -1 without root */
    int64_t max_bytes; /* INT64_MAX for no limit */
    atomic_bool is_stopping;
};

void image_store_init(struct image_store *store, const struct backend_host *host);
void image_store_free(struct image_store *store);

bool image_store_has(const struct image_store *store, const char *id);

/* Opens the image with pin->id, and marks it as used. False if it is not there. */
bool image_store_open(const struct image_store *store, const struct image_pin *pin,
                      struct image *image);

/* What a name stood for when it was last loaded. */
struct image_record {
    struct image_pin pin;
    struct digest stamp;       /* of a path; see source.h */
    struct digest fingerprint; /* of a folder; see folder.h */
};

/* False unless there is a record and the store has its image. */
bool image_record_read(const struct image_store *store, const char *name,
                       struct image_record *record);
bool image_record_write(const struct image_store *store, const char *name,
                        const struct image_record *record, struct error *err);
void image_record_remove(const struct image_store *store, const char *name);

/* A work directory, which is removed when it is closed. */
struct image_work {
    const struct image_store *store;
    char *path;
    int dir;
    int64_t checked_bytes;
};

#define IMAGE_WORK_NONE ((struct image_work){.dir = -1})
#define AUTO_IMAGE_WORK CLEANUP(image_work_close)

/* Waits until nobody else on the host works on `subject`, and opens an empty directory. */
bool image_work_open(struct image_work *work, const struct image_store *store, const char *subject,
                     struct error *err);

/* For image_progress. It enforces image_cache_bytes and the disk's reserve, for which it evicts. */
bool image_work_may_grow(void *work, int64_t bytes, struct error *err);

/* Makes a work directory that holds IMAGE_ROOTFS the image `id`, and evicts others to fit it in. */
#define IMAGE_ROOTFS "rootfs"
bool image_work_publish(struct image_work *work, const char *id, json_object *env, int64_t bytes,
                        struct error *err);
void image_work_close(struct image_work *work);

/* Removes what crashes have left, and evicts images while the cache or the disk is too full. */
void image_store_trim(const struct image_store *store);
