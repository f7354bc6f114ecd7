#include <ctype.h>
#include <string.h>

#include "gateway/ports/target.h"

/* The port in Host is ignored, as a proxy in front may have its own. */
bool preview_target_read(struct preview_target *target, const struct preview_base *base,
                         const char *host)
{
    const char *dash = host ? strchr(host, '-') : NULL;
    if (!dash || strspn(dash + 1, "0123456789abcdefABCDEF") != EXPOSURE_ID_DIGITS)
        return false;
    const char *dot = dash + 1 + EXPOSURE_ID_DIGITS;
    size_t len = strlen(base->domain);
    if (*dot != '.' || strcspn(dot + 1, ":") != len || strncasecmp(dot + 1, base->domain, len) != 0)
        return false;
    if (dot[1 + len] && !port_parse(bytes_of(dot + len + 2)))
        return false;
    *target = (struct preview_target){port_parse((struct bytes){host, (size_t)(dash - host)})};
    for (size_t i = 0; i < EXPOSURE_ID_DIGITS; i++)
        target->id[i] = (char)tolower((unsigned char)dash[1 + i]);
    return target->port;
}
