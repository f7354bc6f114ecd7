#include "lib/util/charset.h"

#include <string.h>

#include "lib/util/text.h"

#define BYTE_ORDER_MARK 0xFEFF

static uint32_t from_windows_1252(uint32_t byte)
{
    static const uint16_t unlike_latin_1[32] = {
        0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021, 0x2C6,  0x2030, 0x160,
        0x2039, 0x152,  0x8D,   0x17D,  0x8F,   0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    return byte >= 0x80 && byte < 0xA0 ? unlike_latin_1[byte - 0x80] : byte;
}

static uint32_t unit_at(const char *data, const struct charset *charset)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < charset->width; i++)
        unit = unit << 8 | (unsigned char)data[charset->big_endian ? i : charset->width - 1 - i];
    return unit;
}

/* Finds the UTF-16 or UTF-32 variant in which the first code unit is between `min` and `max`. */
static bool sniff(struct charset *found, struct bytes start, uint32_t min, uint32_t max)
{
    static const struct charset wide[] = {
        {4}, {4, .big_endian = true}, {2}, {2, .big_endian = true}};
    for (size_t i = 0; i < COUNT_OF(wide); i++) {
        uint32_t unit = start.len >= wide[i].width ? unit_at(start.data, &wide[i]) : 0;
        if (unit >= min && unit <= max) {
            *found = wide[i];
            return true;
        }
    }
    return false;
}

struct charset charset_from_bom(struct bytes start)
{
    struct charset charset = {.width = 1};
    if (sniff(&charset, start, BYTE_ORDER_MARK, BYTE_ORDER_MARK))
        charset.mark = charset.width;
    while (start.len >= charset.mark + 3 && charset.width == 1 &&
           memcmp(start.data + charset.mark, "\xEF\xBB\xBF", 3) == 0)
        charset.mark += 3;
    return charset;
}

struct charset charset_of_text(struct bytes start)
{
    struct charset charset = charset_from_bom(start);
    if (!charset.mark)
        sniff(&charset, start, 1, 0xFF);
    return charset;
}

const char *charset_name(const struct charset *charset)
{
    if (charset->width == 1)
        return charset->has_legacy ? "Windows-1252" : "UTF-8";
    return charset->width == 2 ? "UTF-16" : "UTF-32";
}

/* Decodes a character that is not UTF-8. Returns its length, or 0 if more input is needed. */
static size_t decode_other(struct charset *charset, struct bytes raw, bool is_end, uint32_t *point)
{
    if (charset->width == 1) {
        if (utf8_decode(raw.data, raw.len, point) ||
            (!is_end && !utf8_complete_len(raw.data, raw.len)))
            return 0; /* valid UTF-8 that did not fit, or an incomplete sequence */
        *point = from_windows_1252((unsigned char)*raw.data);
        return 1;
    }
    *point = raw.len < charset->width ? UINT32_MAX : unit_at(raw.data, charset);
    bool is_high = charset->width == 2 && (*point & ~0x3FFU) == 0xD800;
    if (raw.len < (is_high ? 4 : charset->width))
        return is_end ? raw.len : 0;
    uint32_t low = is_high ? unit_at(raw.data + 2, charset) : 0;
    if ((low & ~0x3FFU) != 0xDC00)
        return charset->width;
    *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    return 4;
}

size_t charset_decode(struct buf *out, struct charset *charset, struct bytes raw, size_t room,
                      bool is_end)
{
    size_t start = out->len;
    struct bytes rest = raw;
    while (rest.len) {
        size_t left = room - (out->len - start);
        size_t len = charset->width == 1
                         ? utf8_valid_prefix((struct bytes){rest.data, MIN(rest.len, left)})
                         : 0;
        uint32_t point;
        size_t before = out->len;
        if (len) {
            buf_add(out, rest.data, len);
        } else if ((len = decode_other(charset, rest, is_end, &point))) {
            utf8_encode(out, point);
            if (out->len - before > left) {
                buf_truncate(out, before);
                break;
            }
            charset->has_legacy = charset->width == 1;
        } else {
            break;
        }
        rest = bytes_after(rest, len);
    }
    return raw.len - rest.len;
}

static void add_unit(struct buf *out, const struct charset *charset, uint32_t unit)
{
    for (size_t i = 0; i < charset->width; i++)
        buf_add_char(out, (char)(unit >> 8 * (charset->big_endian ? charset->width - 1 - i : i)));
}

void charset_encode(struct buf *out, const struct charset *charset, struct bytes text)
{
    if (charset->width == 1) {
        buf_add(out, text.data, text.len);
        return;
    }
    uint32_t point;
    for (size_t len; (len = utf8_decode(text.data, text.len, &point));
         text = bytes_after(text, len)) {
        if (charset->width == 2 && point > 0xFFFF) {
            add_unit(out, charset, 0xD800 + ((point - 0x10000) >> 10));
            add_unit(out, charset, 0xDC00 + (point & 0x3FF));
        } else {
            add_unit(out, charset, point);
        }
    }
}

const char *utf8_from_file(struct buf *out, struct bytes file)
{
    struct charset charset = charset_of_text(file);
    charset_decode(out, &charset, bytes_after(file, charset.mark), SIZE_MAX, true);
    return charset_name(&charset);
}
