#include "worker/backend/pin.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "lib/config/reference.h"
#include "lib/util/text.h"

#define MAX_CAUSE_BYTES 450 /* so that two, and the cure, fit in a message */

const char *image_reference_digest(const char *reference)
{
    const char *at = strchr(reference, '@');
    return at ? at + 1 : NULL;
}

static bool is_reference_with_digest(const char *text)
{
    AUTO_FREE char *full = reference_expand(text);
    return full && image_reference_digest(full);
}

bool image_pin_add(struct image_pin *pin, const char *text)
{
    if (digest_valid(text))
        snprintf(pin->id, sizeof pin->id, "%s", text);
    else if (is_reference_with_digest(text))
        snprintf(pin->reference, sizeof pin->reference, "%s", text);
    else
        return false;
    return true;
}

bool image_pin_matches(const struct image_pin *a, const struct image_pin *b)
{
    if (*a->id && *b->id)
        return text_equal(a->id, b->id);
    const char *digest = image_reference_digest(a->reference);
    return digest && text_equal(digest, image_reference_digest(b->reference));
}

bool image_pin_check(const struct sandbox_spec *attempt, const struct image_pin *found,
                     struct error *err)
{
    const char *name = attempt->profile->image;
    return image_pin_matches(attempt->pin, found) ||
           error_set(err, ERROR_SYSTEM, "the image %s is %s", name,
                     *found->id ? found->id : found->reference);
}

/* A pin comes from the store, so it is checked before it can reach a program. */
static const char *name_of(const struct sandbox_spec *spec, enum pin_name kind)
{
    const struct image_pin *pin = spec->pin;
    if (kind == PIN_BY_ID)
        return digest_valid(pin->id) ? pin->id : NULL;
    if (kind == PIN_BY_REFERENCE)
        return is_reference_with_digest(pin->reference) ? pin->reference : NULL;
    return spec->profile->image;
}

bool image_pin_search(const struct sandbox_spec *spec, const enum pin_name *order,
                      pin_attempt_fn *try_name, void *arg, struct error *err)
{
    const struct image_pin *pin = spec->pin;
    assert(pin);
    AUTO_BUF struct buf causes = {0};
    for (; *order != PIN_END; order++) {
        struct profile profile = *spec->profile;
        struct sandbox_spec attempt = *spec;
        attempt.profile = &profile;
        profile.image = (char *)name_of(spec, *order);
        if (!profile.image)
            continue;
        if (*order == PIN_BY_ID)
            profile.pull = "never";
        enum pin_outcome outcome = try_name(arg, &attempt, err);
        if (outcome != PIN_MISSING)
            return outcome == PIN_FOUND;
        if (*order == PIN_BY_ID) /* it can only be absent */
            continue;
        buf_add_text(&causes, causes.len ? "; " : "");
        backend_quote(&causes, bytes_of(err->message), MAX_CAUSE_BYTES);
    }
    return error_set(err, ERROR_SYSTEM,
                     "the session's root file system is based on the image %s%s%s, which is not "
                     "available (%s). Make it available again, or use `session configure` with "
                     "another `image` or a `reset` of it, which drops the session's changes to the "
                     "root file system",
                     pin->reference, *pin->reference && *pin->id ? " with the id " : "", pin->id,
                     buf_text(&causes));
}
