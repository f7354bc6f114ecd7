/* Where an image comes from, and loading it from there into the store. */
#pragma once

#include <limits.h>

#include "worker/backend/image/store.h"

enum image_kind { IMAGE_REGISTRY, IMAGE_ARCHIVE, IMAGE_OCI_LAYOUT, IMAGE_FOLDER };

struct image_source {
    char name[PATH_MAX]; /* a reference in its full form, or a path */
    enum image_kind kind;

    /* Of a path: a digest of the status of the archive, the layout's index, or the folder's top
     * directory. Empty for a reference. */
    struct digest stamp;
};

/* Classifies `name`. Unless `may_be_path`, it must be a registry reference. */
bool image_source_examine(struct image_source *source, const char *name, bool may_be_path,
                          struct error *err);

/* Makes sure that the store has what the source holds now, and records its name. A tag that is
 * recorded already is looked up again only with `is_refresh`. Blocks for as long as it takes. */
bool image_source_load(const struct image_store *store, const struct image_source *source,
                       bool is_refresh, double stall_sec, struct image_pin *pin, struct error *err);
