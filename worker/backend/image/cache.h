/* Images for bubblewrap sandboxes, unpacked once for all the workers that share a state_dir.
 * docs/images.md describes the behaviour, and store.h the files. Calls are thread-safe. */
#pragma once

#include "worker/backend/backend.h"

#define IMAGE_ID_COUNT 65536 /* the user and group ids from image_uid_base on */

/* The mount points at the top of each image, which are real and empty. NULL-terminated. */
extern const char *const image_empty_dirs[];

/* An unpacked image. It has no devices, FIFOs or extended attributes. Any path but those above may
 * lead through a hostile symlink: see resolve.h. */
struct image {
    char *path;       /* of its root directory, which only the worker's user can reach */
    int root;         /* that directory */
    json_object *env; /* its configuration's Env: an array of NAME=VALUE */
    struct image_pin pin;
    int entry; /* its directory in the cache, locked against eviction */
};

#define IMAGE_NONE ((struct image){.root = -1, .entry = -1})
#define AUTO_IMAGE CLEANUP(image_close)

struct image_cache;

/* Touches no file yet. `profile` is the configured one, whose image alone may be a host path. */
struct image_cache *image_cache_new(const struct backend_host *host, const struct profile *profile);

/* Cancels the loads in progress, and waits for them. Accepts NULL. */
void image_cache_free(struct image_cache *cache);

/* Checks what can be known of the configured image without loading it. Adds a line to
 * `warnings` if sessions may choose images that cannot be pulled. */
bool image_cache_check_profile(const struct image_cache *cache, struct buf *warnings,
                               struct error *err);

/* Opens the image of spec->pin, or else that of spec->profile. Waits up to start_sec for it to be
 * loaded, which goes on in the background after a timeout or cancellation. */
bool image_acquire(struct image_cache *cache, const struct sandbox_spec *spec, struct image *image,
                   struct error *err);

/* Keeps the image in the cache for as long as a sandbox's directory exists, whatever becomes of the
 * worker. It adds the files image-hold and image-pin there. */
bool image_hold(const struct image *image, const char *sandbox_dir, struct error *err);

/* Reads the pin that image_hold recorded. */
bool image_identify(const char *sandbox_dir, struct image_pin *pin, struct error *err);

void image_close(struct image *image);
