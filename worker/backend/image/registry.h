/* Registries, through skopeo, which has the logins, mirrors, certificates and signature policy of
 * the worker's user. */
#pragma once

#include "worker/backend/image/store.h"

/* Set the first three, and zero the rest. */
struct image_pull {
    struct image_work *work;
    const char *reference; /* in the full form of reference.h */
    double stall_sec;

    struct buf manifest; /* the latest that was fetched */
    int64_t bytes;       /* in `work` */
    int64_t grew_at_ms;
    bool is_stopped; /* by the worker, not by the registry */
};

#define AUTO_IMAGE_PULL CLEANUP(image_pull_free)

/* The program's path, for the caller to free. */
char *image_registry_find_skopeo(struct error *err);

/* Sets pin->reference to what the reference stands for now. */
bool image_pull_resolve(struct image_pull *pull, struct image_pin *pin, struct error *err);

/* Then downloads that image, for this host's architecture, to a new directory in `work`. */
bool image_pull_download(struct image_pull *pull, const struct image_pin *pin, const char *path,
                         struct error *err);
void image_pull_free(struct image_pull *pull);
