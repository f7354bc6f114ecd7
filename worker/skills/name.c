#include "worker/skills/name.h"

#include <string.h>
#include <wctype.h>

#include "lib/util/text.h"

#define MAX_CHARACTERS 64
#define MAX_BYTES 255 /* of a file name */

/* Many scripts cannot write a word without combining marks. */
static bool is_name_character(uint32_t point)
{
    return point == '-' || point == '_' || iswalnum(point) || iswctype(point, wctype("combining"));
}

char *skill_name_from(const char *text)
{
    AUTO_BUF struct buf name = {0};
    bool gap = false;
    size_t left = strlen(text);
    for (int count = 0; left > 0;) {
        uint32_t point = 0;
        size_t len = utf8_decode(text, left, &point);
        if (len && is_name_character(point)) {
            count += 1 + gap;
            if (count > MAX_CHARACTERS || name.len + gap + len > MAX_BYTES)
                break;
            buf_add(&name, "-", gap);
            buf_add(&name, text, len);
            gap = false;
        } else {
            gap = name.len > 0;
        }
        text += MAX(len, 1);
        left -= MAX(len, 1);
    }
    return name.len ? buf_steal(&name) : NULL;
}

bool skill_name_valid(const char *name)
{
    AUTO_FREE char *nearest = skill_name_from(name);
    return text_equal(nearest, name);
}
