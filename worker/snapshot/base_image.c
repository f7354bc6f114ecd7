#include "worker/snapshot/base_image.h"

#include <stdio.h>

#include "lib/config/choices.h"
#include "worker/backend/pin.h"

static struct image_pin pin_of(const struct snapshot *snapshot)
{
    struct base_image image = base_image_read(snapshot->header.base_image);
    struct image_pin pin;
    snprintf(pin.id, sizeof pin.id, "%s", image.id ? image.id : "");
    snprintf(pin.reference, sizeof pin.reference, "%s", image.reference ? image.reference : "");
    return pin;
}

bool base_image_find_pin(const struct snapshot *snapshot, const struct profile *profile,
                         struct image_pin *pin)
{
    struct base_image image = base_image_read(snapshot->header.base_image);
    *pin = pin_of(snapshot);
    if (image.is_chosen && image.name && !choices_allow_image(profile, image.name))
        return false;
    return profile->root && image.name && !image.is_unpinned &&
           (text_equal(image.profile, profile->name) || text_equal(image.name, profile->image));
}

static bool identify(struct sandbox *sandbox, struct error *err)
{
    const struct backend *backend = sandbox->instance->backend;
    if (!sandbox->knows_image &&
        !backend->identify_image(sandbox->instance, sandbox->name, &sandbox->image, err)) {
        error_prefix(err, "finding which image the sandbox runs");
        return error_reclassify(err, ERROR_SANDBOX_FAILED);
    }
    sandbox->knows_image = true;
    return true;
}

bool base_image_compare(const struct snapshot *snapshot, struct sandbox *sandbox, bool *matches,
                        struct error *err)
{
    struct image_pin pin = pin_of(snapshot);
    if (!identify(sandbox, err))
        return false;
    *matches = image_pin_matches(&pin, &sandbox->image);
    return true;
}

static const char *first_known(const char *digest, const char *other)
{
    return *digest ? digest : other;
}

/* A sandbox that was adopted from a worker with another config may run the image that its session
 * had chosen, although its spec no longer has that. */
static const char *configured_name(const struct sandbox *sandbox, const json_object *choices)
{
    const char *chosen = js_str(choices, "image");
    bool has_other_spec = !text_equal(sandbox->signature.text, spec_signature(sandbox->spec).text);
    return chosen && has_other_spec && !choices_allow_image(sandbox->spec, chosen)
               ? chosen
               : sandbox->spec->image;
}

/* One backend may know a digest of the image that the next does not. The name stays too, for as
 * long as the pin is what keeps the sandbox on an image that its profile no longer names. */
json_object *base_image_describe(struct sandbox *sandbox, const struct snapshot *previous,
                                 const json_object *choices, struct error *err)
{
    bool matches;
    if (!base_image_compare(previous, sandbox, &matches, err))
        return NULL;
    struct base_image image = base_image_read(matches ? previous->header.base_image : NULL);
    image.id = first_known(sandbox->image.id, image.id);
    image.reference = first_known(sandbox->image.reference, image.reference);
    if (image.is_unpinned || !text_equal(image.profile, sandbox->profile)) {
        image.name = configured_name(sandbox, choices);
        image.profile = sandbox->profile;
        image.is_chosen = !text_equal(image.name, sandbox->instance->profile->image);
        image.is_unpinned = false;
    }
    return base_image_write(&image);
}

json_object *base_image_with_pin(const struct snapshot *snapshot, bool is_pinned)
{
    struct base_image image = base_image_read(snapshot->header.base_image);
    image.is_unpinned = !is_pinned;
    return snapshot->header.base_image ? base_image_write(&image) : NULL;
}
