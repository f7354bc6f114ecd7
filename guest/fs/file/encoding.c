#include "guest/fs/file/encoding.h"

#include <ctype.h>

#include "guest/fs/file/window.h"
#include "lib/util/text.h"

#define MAX_WORD_SHOWN 32

bool encoding_examine(struct encoding *encoding, const struct file_job *job, int fd, int64_t limit,
                      struct error *err)
{
    AUTO_WINDOW struct window window = {job, fd};
    if (!window_fill(&window, 1, err))
        return false;
    *encoding = (struct encoding){.charset = charset_from_bom(buf_bytes(&window.data)),
                                  .is_binary = window_is_binary(&window)};
    while (!encoding->charset.mark && !encoding->is_unknown && window.data.len &&
           window.at < limit) {
        size_t len = window.is_at_end ? window.data.len
                                      : utf8_complete_len(window.data.data, window.data.len);
        encoding->is_unknown = !utf8_valid((struct bytes){window.data.data, len});
        window_advance(&window, len);
        if (!window_fill(&window, 4, err))
            return false;
    }
    return true;
}

/* Removes the next word with more than ASCII from `rest`, and returns it from its first such byte.
 * It is empty if there is none. */
static struct bytes take_non_ascii_word(struct bytes *rest)
{
    size_t start = 0;
    while (start < rest->len && (unsigned char)rest->data[start] < 0x80)
        start++;
    size_t end = start;
    while (end < rest->len && !encoding_is_separator(rest->data[end]))
        end++;
    struct bytes word = {rest->data + start, end - start};
    *rest = bytes_after(*rest, end);
    return word;
}

static const char *show_word(struct buf *shown, struct bytes word)
{
    struct charset charset = {.width = 1};
    buf_truncate(shown, 0);
    charset_decode(shown, &charset, word, MAX_WORD_SHOWN, true);
    return buf_text(shown);
}

char *encoding_find_repeated_word(struct bytes raw, struct bytes text)
{
    AUTO_JS json_object *invalid = json_object_new_object();
    AUTO_BUF struct buf shown = {0};
    for (struct bytes word; (word = take_non_ascii_word(&raw)).len;)
        if (!utf8_valid(word))
            js_set_bool(invalid, show_word(&shown, word), true);
    for (struct bytes word; (word = take_non_ascii_word(&text)).len;)
        if (js_bool(invalid, show_word(&shown, word)))
            return mem_strdup(buf_text(&shown));
    return NULL;
}

bool encoding_may_span(struct bytes raw, size_t at)
{
    if (at == 0 || at >= raw.len)
        return false;
    const unsigned char *next = (const unsigned char *)raw.data + at;
    if (next[-1] >= 0x80)
        return *next >= 0x40 || isdigit(*next);
    /* The second and fourth bytes of GB18030's longest characters are digits. */
    return at >= 2 && next[-2] >= 0x80 && isdigit(next[-1]) && *next >= 0x80;
}

bool encoding_is_separator(char byte)
{
    return (unsigned char)byte < '@' && !isdigit((unsigned char)byte);
}
