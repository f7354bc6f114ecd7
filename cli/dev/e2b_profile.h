/* The profile e2b of `boxfleet dev`: examples/e2b, in the fullest form that this host can run. */
#pragma once

#include "lib/config/config.h"

/* Writes it to a file in `dir`, and sets config->dev_profiles. It does neither if the config has
 * its own, or if no sandbox of it could start. `image` is NULL for the host's programs. Returns a
 * sentence for the user that says which form it has, to free, or NULL on failure. Blocks. */
char *e2b_profile_prepare(struct config *config, const char *dir, const char *image,
                          struct error *err);
