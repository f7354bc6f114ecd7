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
    if (image.is_chosen && (!image.name || !choices_allow_image(profile, image.name)))
        return false;
    return profile->root && image.profile &&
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

/* One backend may know a digest of the image that the next does not. The name stays too, for as
 * long as the pin is what keeps the sandbox on an image that its profile no longer names. */
json_object *base_image_describe(struct sandbox *sandbox, const struct snapshot *previous,
                                 struct error *err)
{
    bool matches;
    if (!base_image_compare(previous, sandbox, &matches, err))
        return NULL;
    struct base_image earlier = base_image_read(matches ? previous->header.base_image : NULL);
    bool keeps_name = text_equal(earlier.profile, sandbox->profile);
    bool is_chosen = !text_equal(sandbox->spec->image, sandbox->instance->profile->image);
    return base_image_write(&(struct base_image){
        .id = first_known(sandbox->image.id, earlier.id),
        .reference = first_known(sandbox->image.reference, earlier.reference),
        .name = keeps_name ? earlier.name : sandbox->spec->image,
        .profile = sandbox->profile,
        .is_chosen = keeps_name ? earlier.is_chosen : is_chosen,
    });
}

json_object *base_image_unpinned(const struct snapshot *snapshot)
{
    struct base_image image = base_image_read(snapshot->header.base_image);
    return base_image_write(&(struct base_image){.id = image.id, .reference = image.reference});
}
