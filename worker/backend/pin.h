/* Comparing images across backends. See struct image_pin. */
#pragma once

#include "worker/backend/backend.h"

/* The digest in a reference, or NULL. */
const char *image_reference_digest(const char *reference);

/* The pin's reference, or NULL if it has no valid one. */
const char *image_pin_reference(const struct image_pin *pin);

/* Takes a runtime's word for an image, which is an id or a reference with a digest. False if it is
 * neither. */
bool image_pin_add(struct image_pin *pin, const char *text);

/* Whether they are the same image: by id if both have one, and else by the manifest's digest. */
bool image_pin_matches(const struct image_pin *wanted, const struct image_pin *found);

/* The same, with an error that says what the image `name` is instead. */
bool image_pin_check(const struct image_pin *wanted, const struct image_pin *found,
                     const char *name, struct error *err);

/* Sets the error for a pinned image that cannot be had, with the cure. Returns false. */
bool image_pin_unavailable(const struct image_pin *pin, const char *cause, struct error *err);
