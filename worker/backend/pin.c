#include "worker/backend/pin.h"

#include <stdio.h>
#include <string.h>

#include "lib/config/reference.h"
#include "lib/util/text.h"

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

const char *image_pin_reference(const struct image_pin *pin)
{
    return is_reference_with_digest(pin->reference) ? pin->reference : NULL;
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

bool image_pin_matches(const struct image_pin *wanted, const struct image_pin *found)
{
    if (*wanted->id && *found->id)
        return text_equal(wanted->id, found->id);
    const char *digest = image_reference_digest(wanted->reference);
    return digest && text_equal(digest, image_reference_digest(found->reference));
}

bool image_pin_check(const struct image_pin *wanted, const struct image_pin *found,
                     const char *name, struct error *err)
{
    return image_pin_matches(wanted, found) ||
           error_set(err, ERROR_SYSTEM, "the image %s is %s", name,
                     *found->id ? found->id : found->reference);
}

bool image_pin_unavailable(const struct image_pin *pin, const char *cause, struct error *err)
{
    return error_set(err, ERROR_SYSTEM,
                     "the session's root file system is based on the image %s%s%s, which is not "
                     "available (%.1000s). Make it available again, or use `session configure` "
                     "with an `image`, which drops the session's changes to the root file system",
                     pin->reference, *pin->reference && *pin->id ? " with the id " : "", pin->id,
                     *cause ? cause : "the profile has no image");
}
