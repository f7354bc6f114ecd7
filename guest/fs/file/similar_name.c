#include "guest/fs/file/similar_name.h"

#include <uchar.h>

#include "guest/fs/file/pattern.h"
#include "lib/fs/fs.h"
#include "lib/util/text.h"

#define HANGUL_FIRST 0xAC00
#define HANGUL_LAST 0xD7A3
#define HANGUL_VOWELS 21
#define HANGUL_FINALS 28

/* The character that `point` looks like, or 0 if it is invisible. */
static uint32_t fold_character(uint32_t point)
{
    static const struct {
        uint32_t first, last, folded;
    } ranges[] = {
        {'\t', '\r', ' '},     {0xA0, 0xA0, ' '},     {0xAD, 0xAD, 0},       {0x2BC, 0x2BC, '\''},
        {0x2000, 0x200A, ' '}, {0x200B, 0x200F, 0},   {0x2010, 0x2015, '-'}, {0x2018, 0x2019, '\''},
        {0x201C, 0x201D, '"'}, {0x202A, 0x202E, 0},   {0x202F, 0x202F, ' '}, {0x2060, 0x2069, 0},
        {0x2212, 0x2212, '-'}, {0x3000, 0x3000, ' '}, {0xFE00, 0xFE0F, 0},   {0xFEFF, 0xFEFF, 0}};
    /* Cyrillic and Greek letters, and the Latin ones that they look like. */
    static const char32_t foreign[] = U"аеорсухіАВЕКМНОРСТХІοΑΒΕΗΙΚΜΝΟΡΤΧ";
    static const char latin[] = "aeopcyxiABEKMHOPCTXIoABEHIKMNOPTX";
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (point >= ranges[i].first && point <= ranges[i].last)
            return ranges[i].folded;
    for (size_t i = 0; foreign[i]; i++)
        if (point == foreign[i])
            return (uint32_t)latin[i];
    return point >= 0xFF01 && point <= 0xFF5E ? point - 0xFF01 + '!' : point; /* full width */
}

static void add_decomposed_hangul(struct buf *out, uint32_t syllable)
{
    uint32_t index = syllable - HANGUL_FIRST;
    utf8_encode(out, 0x1100 + index / (HANGUL_VOWELS * HANGUL_FINALS));
    utf8_encode(out, 0x1161 + index / HANGUL_FINALS % HANGUL_VOWELS);
    if (index % HANGUL_FINALS)
        utf8_encode(out, 0x11A7 + index % HANGUL_FINALS);
}

/* Replaces `out` with the folded name. Spaces count once, and not at all at the ends. */
static void fold_name(struct buf *out, const char *name, bool folds_letters)
{
    AUTO_BUF struct buf valid = {0};
    utf8_scrub(&valid, bytes_of(name));
    buf_truncate(out, 0);
    bool after_space = false;
    uint32_t given;
    for (size_t len; (len = utf8_decode(valid.data, valid.len, &given)); buf_consume(&valid, len)) {
        bool is_letter = given >= 0x370 && given < 0x500;
        uint32_t point = is_letter && !folds_letters ? given : fold_character(given);
        after_space |= point == ' ';
        if (!point || point == ' ')
            continue;
        if (after_space && out->len)
            buf_add_char(out, ' ');
        after_space = false;
        if (point >= HANGUL_FIRST && point <= HANGUL_LAST)
            add_decomposed_hangul(out, point);
        else
            utf8_encode(out, point);
    }
}

static size_t combining_len(struct bytes text)
{
    size_t at = 0;
    uint32_t point;
    for (size_t len; (len = utf8_decode(text.data + at, text.len - at, &point)); at += len)
        if ((point < 0x300 || point > 0x36F) && (point < 0x653 || point > 0x655) &&
            point != 0x3099 && point != 0x309A)
            break;
    return at;
}

/* PCRE2 knows Unicode's cases, but the guest has no tables for normalization. So a letter with
 * combining marks matches any single character beyond ASCII, and the other way round. */
static struct pattern *pattern_of_name(struct bytes name)
{
    AUTO_BUF struct buf regex = {0};
    buf_add_text(&regex, "(?i)\\A");
    uint32_t point;
    for (size_t len; (len = utf8_decode(name.data, name.len, &point));) {
        size_t marks = combining_len(bytes_after(name, len));
        buf_printf(&regex,
                   marks          ? "(?:\\x{%x}\\p{Mn}+|[^[:ascii:]])"
                   : point > 0x7F ? "(?:\\p{L}\\p{Mn}+|\\x{%x})"
                                  : "\\x{%x}",
                   point);
        name = bytes_after(name, len + marks);
    }
    buf_add_text(&regex, "\\z");
    struct error ignored;
    return pattern_of_regex(buf_text(&regex), "path", &ignored);
}

char *similar_name_find(int dir, const char *name)
{
    struct error ignored;
    AUTO_NAMES struct names names = {0};
    AUTO_BUF struct buf folded = {0};
    if (!fs_list(dir, &names, &ignored))
        return NULL;
    /* Folding letters across scripts loses their own case pairs, so it gets a pass of its own. */
    for (int folds_letters = 0; folds_letters < 2; folds_letters++) {
        fold_name(&folded, name, folds_letters);
        AUTO_PATTERN struct pattern *pattern = pattern_of_name(buf_bytes(&folded));
        for (size_t i = 0; pattern && i < names.count; i++) {
            fold_name(&folded, names.items[i], folds_letters);
            if (pattern_matches_path(pattern, buf_text(&folded)))
                return mem_strdup(names.items[i]);
        }
    }
    return NULL;
}
