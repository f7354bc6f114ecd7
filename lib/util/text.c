#include "lib/util/text.h"

#include <ctype.h>
#include <string.h>

#define REPLACEMENT 0xFFFD

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

bool text_ends(const char *text, const char *suffix)
{
    size_t len = strlen(text);
    size_t suffix_len = strlen(suffix);
    return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

size_t text_index(const char *text, const char *const *list)
{
    size_t index = 0;
    while (list[index] && !text_equal(text, list[index]))
        index++;
    return index;
}

bool text_in(const char *text, const char *const *list)
{
    return list[text_index(text, list)] != NULL;
}

bool text_is_word(const char *text)
{
    size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-");
    return len >= 1 && len <= WORD_MAX && !text[len] && isalnum((unsigned char)text[0]);
}

/* Levenshtein distance without regard to case, over the first WORD_MAX bytes. */
static size_t distance(const char *a, const char *b)
{
    size_t a_len = strnlen(a, WORD_MAX);
    size_t b_len = strnlen(b, WORD_MAX);
    size_t row[WORD_MAX + 1] = {0};
    for (size_t j = 0; j <= b_len; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_len; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_len; j++) {
            bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
            size_t best = MIN(diagonal + !same, MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_len];
}

/* Whether `text` is `name` with letters left out, as `cmd` is of `command`. */
static bool abbreviates(const char *text, const char *name)
{
    if (strlen(text) < 3 || *text != *name)
        return false;
    for (; *name && *text; name++)
        text += *text == *name;
    return !*text;
}

/* Whether the two differ only in the order of two adjacent letters. */
static bool is_transposition(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return *a && *b && a[0] == b[1] && a[1] == b[0] && strcmp(a + 2, b + 2) == 0;
}

bool text_is_near(const char *text, const char *name)
{
    size_t text_len = strlen(text);
    size_t name_len = strlen(name);
    size_t edits = distance(text, name);
    return edits <= MAX(MIN(text_len, name_len) / 3, 1) || is_transposition(text, name) ||
           (text_len >= 3 && text_starts(name, text)) ||
           (name_len >= 3 && text_starts(text, name)) ||
           (abbreviates(text, name) && 5 * text_len >= 2 * name_len) ||
           (abbreviates(name, text) && 5 * name_len >= 2 * text_len);
}

const char *text_nearest(const char *text, const char *const *names)
{
    const char *nearest = NULL;
    size_t lowest = SIZE_MAX;
    for (; *names; names++) {
        size_t cost = 4 * distance(text, *names);
        if (abbreviates(text, *names) || abbreviates(*names, text))
            cost /= 4;
        if (!text_is_near(text, *names))
            cost += 4 * (size_t)WORD_MAX;
        if (cost < lowest) {
            lowest = cost;
            nearest = *names;
        }
    }
    return nearest;
}

void text_hex(char *out, const void *data, size_t len)
{
    const unsigned char *bytes = data;
    for (size_t i = 0; i < len; i++) {
        *out++ = "0123456789abcdef"[bytes[i] >> 4];
        *out++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *out = '\0';
}

int text_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool text_is_ascii(struct bytes text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.data[i] >= 0x80)
            return false;
    return true;
}

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* The sequence length that a lead byte implies, or 0 for an invalid lead byte. */
static size_t sequence_len(char first)
{
    unsigned char byte = (unsigned char)first;
    if (byte < 0x80)
        return 1;
    if (byte < 0xC2 || byte > 0xF4)
        return 0;
    return 2 + (size_t)(byte >= 0xE0) + (size_t)(byte >= 0xF0);
}

static bool is_scalar(uint32_t point)
{
    return point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF);
}

size_t utf8_decode(const char *text, size_t len, uint32_t *point)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t size = len ? sequence_len(text[0]) : 0;
    if (size == 0 || size > len)
        return 0;
    uint32_t value = (unsigned char)text[0] & (size == 1 ? 0x7FU : 0x7FU >> size);
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(text[i]))
            return 0;
        value = value << 6 | ((unsigned char)text[i] & 0x3F);
    }
    *point = value;
    return value >= lowest[size] && is_scalar(value) ? size : 0;
}

void utf8_encode(struct buf *out, uint32_t point)
{
    static const unsigned char first[] = {0, 0, 0xC0, 0xE0, 0xF0};
    if (!is_scalar(point))
        point = REPLACEMENT;
    size_t size = 1 + (size_t)(point >= 0x80) + (size_t)(point >= 0x800) + (point >= 0x10000);
    unsigned char bytes[4];
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        bytes[i] = (unsigned char)(0x80 | (point & 0x3F));
    bytes[0] = (unsigned char)(first[size] | point);
    buf_add(out, bytes, size);
}

size_t utf8_valid_prefix(struct bytes text)
{
    size_t at = 0;
    while (at < text.len) {
        uint64_t eight = UINT64_MAX;
        if (text.len - at >= sizeof eight)
            memcpy(&eight, text.data + at, sizeof eight);
        uint32_t point;
        bool is_ascii = !(eight & 0x8080808080808080U);
        size_t size = is_ascii ? sizeof eight : utf8_decode(text.data + at, text.len - at, &point);
        if (!size)
            break;
        at += size;
    }
    return at;
}

bool utf8_valid(struct bytes text)
{
    return utf8_valid_prefix(text) == text.len;
}

bool utf8_scrub(struct buf *out, struct bytes text)
{
    for (bool replaced = false;; replaced = true) {
        size_t run = utf8_valid_prefix(text);
        buf_add(out, text.data, run);
        if (run == text.len)
            return replaced;
        utf8_encode(out, REPLACEMENT);
        text = bytes_after(text, run + 1);
    }
}

size_t utf8_complete_len(const char *text, size_t len)
{
    for (size_t back = 1; back <= 3 && back <= len; back++)
        if (!is_continuation(text[len - back]))
            return sequence_len(text[len - back]) > back ? len - back : len;
    return len;
}

void utf8_join_ends(struct buf *out, struct bytes head, struct bytes tail, size_t limit)
{
    const char *mark = limit >= 256 ? TRUNCATION_MARK : "";
    size_t room = limit - strlen(mark);
    size_t from = tail.len - MIN(tail.len, room - room / 2);
    for (int i = 0; i < 3 && from < tail.len && is_continuation(tail.data[from]); i++)
        from++;
    buf_add(out, head.data, utf8_complete_len(head.data, MIN(head.len, room / 2)));
    buf_add_text(out, mark);
    buf_add(out, tail.data + from, tail.len - from);
}
