/* Registries, through skopeo, which has the logins, mirrors, certificates and signature policy of
 * the worker's user. References are in the full form of reference.h. */
#pragma once

#include "worker/backend/image/store.h"

/* The program's path, for the caller to free. */
char *image_registry_find_skopeo(struct error *err);

/* Sets pin->reference to what `reference` stands for now. */
bool image_registry_resolve(struct image_work *work, const char *reference, double stall_sec,
                            struct image_pin *pin, struct error *err);

/* Downloads the image for this host's architecture to a new directory in `work`. */
bool image_registry_download(struct image_work *work, const char *reference, const char *path,
                             double stall_sec, struct error *err);
