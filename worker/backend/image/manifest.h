/* An image's manifest and configuration, in a directory: an OCI layout, the content of a `docker
 * save` archive, or what skopeo's dir transport writes. All of it is hostile. */
#pragma once

#include "lib/util/digest.h"
#include "lib/util/js.h"
#include "worker/backend/image/tree.h"

struct image_manifest {
    struct digest id;    /* of the configuration, which names the content of each layer */
    json_object *config; /* the configuration */
    json_object *layers; /* an array of {file, digest}; the digest is optional */
};

#define AUTO_IMAGE_MANIFEST CLEANUP(image_manifest_free)

/* Chooses the image for this host's architecture, and verifies all that it reads. */
bool image_manifest_read(struct image_manifest *manifest, int dir, struct error *err);

/* The valid digest of an index's entry for this host, borrowed. NULL if there is none. */
const char *image_index_choose(const json_object *index, struct error *err);

/* The configuration's Env, borrowed. May be NULL. */
json_object *image_manifest_env(const struct image_manifest *manifest);

/* Applies and verifies the layers. */
bool image_manifest_unpack(const struct image_manifest *manifest, int dir, struct image_tree *tree,
                           struct error *err);
void image_manifest_free(struct image_manifest *manifest);
