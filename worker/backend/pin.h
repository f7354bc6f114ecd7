/* Recognising and finding a pinned image, for all backends. See struct image_pin. */
#pragma once

#include "worker/backend/backend.h"

/* The digest in a reference, or NULL. */
const char *image_reference_digest(const char *reference);

/* Takes a runtime's word for an image, which is an id or a reference with a digest. False if it is
 * neither. */
bool image_pin_add(struct image_pin *pin, const char *text);

/* Whether they are the same image: by id if both have one, and else by the manifest's digest. */
bool image_pin_matches(const struct image_pin *a, const struct image_pin *b);

/* The same for the image that an attempt has found, with an error that says what it is instead. */
bool image_pin_check(const struct sandbox_spec *attempt, const struct image_pin *found,
                     struct error *err);

/* The names under which a pinned image may be found. */
enum pin_name { PIN_END, PIN_BY_ID, PIN_BY_REFERENCE, PIN_BY_PROFILE };

enum pin_outcome { PIN_FOUND, PIN_MISSING, PIN_FAILED /* for a cause other than the image */ };

/* `attempt` is the sandbox's spec, but its profile has one of those names as its image. An id comes
 * with `pull: never`. */
typedef enum pin_outcome pin_attempt_fn(void *arg, const struct sandbox_spec *attempt,
                                        struct error *err);

/* Tries those of the names in `order` that are known. If the image is missing under all, the error
 * names it, the causes and the cure. */
bool image_pin_search(const struct sandbox_spec *spec, const enum pin_name *order,
                      pin_attempt_fn *try_name, void *arg, struct error *err);
