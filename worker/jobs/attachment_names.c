#include "worker/jobs/attachment_names.h"

#include <string.h>

#include "lib/util/text.h"
#include "worker/jobs/mime.h"

#define MAX_BYTES ((size_t)200) /* leaves room for a number */
#define MAX_EXTENSION 16

/* Control characters, and those that reorder or break a line and so can disguise a name. */
static bool is_unsafe(uint32_t point)
{
    return point < 0x20 || (point >= 0x7F && point < 0xA0) ||
           (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069) ||
           point == 0xFEFF;
}

/* Returns the extension with its dot, or the end of the name if there is none. */
static const char *extension_of(const char *name)
{
    const char *dot = strrchr(name, '.');
    if (!dot || dot == name || strlen(dot) > MAX_EXTENSION)
        return name + strlen(name);
    return dot - name > 4 && strncasecmp(dot - 4, ".tar", 4) == 0 ? dot - 4 : dot;
}

static struct bytes last_part(struct bytes path)
{
    const char *start = path.data;
    const char *end = path.data + path.len;
    while (end > start && end[-1] && strchr("/\\ ", end[-1]))
        end--;
    for (const char *at = start; at < end; at++)
        if (*at == '/' || *at == '\\')
            start = at + 1;
    while (start < end && *start == ' ')
        start++;
    return (struct bytes){start, (size_t)(end - start)};
}

char *attachment_name(struct bytes given, const char *mime)
{
    struct bytes base = last_part(given);
    AUTO_BUF struct buf name = {0};
    for (size_t at = 0; at < base.len;) {
        uint32_t point = 0;
        size_t len = utf8_decode(base.data + at, base.len - at, &point);
        utf8_encode(&name, len && !is_unsafe(point) ? point : '_');
        at += MAX(len, 1);
    }
    const char *text = buf_text(&name);
    if (!text[strspn(text, ".")])
        return mem_printf("attachment%s", mime_extension(mime));

    const char *extension = extension_of(text);
    size_t stem =
        utf8_complete_len(text, MIN((size_t)(extension - text), MAX_BYTES - strlen(extension)));
    return mem_printf("%.*s%s", (int)stem, text, extension);
}

char *attachment_claim(json_object *taken, const char *name)
{
    /* `taken` holds the last number tried for each name, so many duplicates take linear time. */
    const char *extension = extension_of(name);
    int64_t number = js_int(taken, name, 1);
    char *claimed = mem_strdup(name);
    while (js_get(taken, claimed)) {
        free(claimed);
        claimed = mem_printf("%.*s-%lld%s", (int)(extension - name), name, (long long)++number,
                             extension);
    }
    js_set_int(taken, claimed, 1);
    js_set_int(taken, name, number);
    return claimed;
}
