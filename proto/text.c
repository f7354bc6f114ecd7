#include "proto/text.h"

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

bool text_ends(const char *text, const char *suffix)
{
    size_t len = strlen(text);
    size_t suffix_len = strlen(suffix);
    return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

bool text_in(const char *text, const char *const *list)
{
    for (; *list; list++)
        if (text_equal(text, *list))
            return true;
    return false;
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

const char *text_nearest(const char *text, const char *const *names)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (; *names; names++) {
        size_t cost = 4 * distance(text, *names);
        if (abbreviates(text, *names) || abbreviates(*names, text))
            cost /= 4;
        if (cost < least) {
            least = cost;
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

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* The length that a first byte announces; 0 if no character starts with it. */
static size_t announced_len(char first)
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
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t size = len ? announced_len(text[0]) : 0;
    if (size == 0 || size > len)
        return 0;
    uint32_t value = (unsigned char)text[0] & (size == 1 ? 0x7FU : 0x7FU >> size);
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(text[i]))
            return 0;
        value = value << 6 | ((unsigned char)text[i] & 0x3F);
    }
    *point = value;
    return value >= least[size] && is_scalar(value) ? size : 0;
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

static size_t valid_prefix(const char *text, size_t len)
{
    size_t at = 0;
    while (at < len) {
        uint32_t point;
        size_t size = (unsigned char)text[at] < 0x80 ? 1 : utf8_decode(text + at, len - at, &point);
        if (!size)
            break;
        at += size;
    }
    return at;
}

bool utf8_valid(struct bytes text)
{
    return valid_prefix(text.data, text.len) == text.len;
}

/* Copies the valid runs, and lets `mend` choose a character for each other byte. */
static bool repair(struct buf *out, struct bytes text, uint32_t (*mend)(unsigned char byte))
{
    bool mended = false;
    for (size_t at = 0;; at++) {
        size_t run = valid_prefix(text.data + at, text.len - at);
        buf_add(out, text.data + at, run);
        at += run;
        if (at == text.len)
            return mended;
        utf8_encode(out, mend((unsigned char)text.data[at]));
        mended = true;
    }
}

static uint32_t replace(unsigned char byte)
{
    (void)byte;
    return REPLACEMENT;
}

bool utf8_scrub(struct buf *out, struct bytes text)
{
    return repair(out, text, replace);
}

size_t utf8_whole(const char *text, size_t len)
{
    for (size_t back = 1; back <= 3 && back <= len; back++)
        if (!is_continuation(text[len - back]))
            return announced_len(text[len - back]) > back ? len - back : len;
    return len;
}

void utf8_join_ends(struct buf *out, struct bytes head, struct bytes tail, size_t limit)
{
    const char *mark = limit >= 256 ? CUT_MARK : "";
    size_t room = limit - strlen(mark);
    size_t from = tail.len - MIN(tail.len, room - room / 2);
    for (int i = 0; i < 3 && from < tail.len && is_continuation(tail.data[from]); i++)
        from++;
    buf_add(out, head.data, utf8_whole(head.data, MIN(head.len, room / 2)));
    buf_add_text(out, mark);
    buf_add(out, tail.data + from, tail.len - from);
}

static uint32_t from_windows_1252(unsigned char byte)
{
    static const uint16_t unlike_latin_1[32] = {
        0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021, 0x2C6,  0x2030, 0x160,
        0x2039, 0x152,  0x8D,   0x17D,  0x8F,   0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    return byte >= 0x80 && byte < 0xA0 ? unlike_latin_1[byte - 0x80] : byte;
}

struct wide {
    size_t width; /* 0 if the file is not wide */
    bool big_endian;
};

/* Without a byte-order mark, the zero bytes of a leading ASCII character tell. */
static struct wide sniff(struct bytes file)
{
    const unsigned char *b = (const unsigned char *)file.data;
    if (file.len < 2)
        return (struct wide){0};
    bool little = (b[0] == 0xFF && b[1] == 0xFE) || (b[0] && !b[1]);
    bool big = (b[0] == 0xFE && b[1] == 0xFF) || (!b[0] && b[1]);
    if (file.len >= 4 && little && !b[2] && !b[3])
        return (struct wide){4, false};
    if (file.len >= 4 && !b[0] && !b[1] && b[3])
        return (struct wide){4, true};
    return (struct wide){little || big ? 2 : 0, big};
}

bool text_is_wide(struct bytes file)
{
    return sniff(file).width != 0;
}

static uint32_t unit_at(const char *data, struct wide wide)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < wide.width; i++)
        unit = unit << 8 | (unsigned char)data[wide.big_endian ? i : wide.width - 1 - i];
    return unit;
}

const char *utf8_from_file(struct buf *out, struct bytes file)
{
    struct wide wide = sniff(file);
    if (!wide.width) {
        while (file.len >= 3 && memcmp(file.data, "\xEF\xBB\xBF", 3) == 0)
            file = (struct bytes){file.data + 3, file.len - 3};
        return repair(out, file, from_windows_1252) ? "Windows-1252" : "UTF-8";
    }
    for (size_t at = 0; at + wide.width <= file.len; at += wide.width) {
        uint32_t point = unit_at(file.data + at, wide);
        uint32_t low =
            wide.width == 2 && at + 4 <= file.len ? unit_at(file.data + at + 2, wide) : 0;
        if ((point & ~0x3FFU) == 0xD800 && (low & ~0x3FFU) == 0xDC00) {
            point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
            at += 2;
        }
        if (at > 0 || point != 0xFEFF)
            utf8_encode(out, point);
    }
    return wide.width == 2 ? "UTF-16" : "UTF-32";
}
