#include "cli/common/output.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "lib/util/text.h"

#define MAX_BASE64 60
#define MAX_COLUMNS 16

static void format_escaped(struct buf *out, struct bytes text)
{
    for (size_t at = 0; at < text.len;) {
        uint32_t point = 0;
        size_t len = utf8_decode(text.data + at, text.len - at, &point);
        if (len && (point == '\t' || (point >= 0x20 && (point < 0x7F || point > 0x9F))))
            buf_add(out, text.data + at, len);
        else
            buf_printf(out, "\\x%02x", len ? point : (unsigned char)text.data[at]);
        at += MAX(len, 1);
    }
}

static void add_string(struct buf *out, const char *key, struct bytes text, int indent)
{
    if (text_ends(key, "base64") && text.len > MAX_BASE64) {
        buf_add_char(out, ' ');
        format_escaped(out, (struct bytes){text.data, MAX_BASE64});
        buf_printf(out, "... (%zu characters)\n", text.len);
        return;
    }
    if (text.len && text.data[text.len - 1] == '\n')
        text.len--;
    bool block = memchr(text.data, '\n', text.len);
    for (size_t at = 0; at <= text.len;) {
        const char *end = memchr(text.data + at, '\n', text.len - at);
        size_t len = end ? (size_t)(end - text.data) - at : text.len - at;
        if (block)
            buf_printf(out, "\n%*s|", indent + 2, "");
        if (len)
            buf_add_char(out, ' ');
        format_escaped(out, (struct bytes){text.data + at, len});
        at += len + 1;
    }
    buf_add_char(out, '\n');
}

static bool is_omitted(const char *key, json_object *value)
{
    static const char *const implied[] = {"v", "kind", "traceparent", NULL};
    bool container =
        json_object_is_type(value, json_type_array) || json_object_is_type(value, json_type_object);
    return !value || text_in(key, implied) || (container && !js_len(value)) ||
           (json_object_is_type(value, json_type_string) && !js_bytes(value).len) ||
           (json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value) &&
            !text_equal(key, "ok"));
}

static void add_member(struct buf *out, const char *key, json_object *value, int indent)
{
    buf_printf(out, "%*s", indent, "");
    format_escaped(out, bytes_of(key));
    buf_add_char(out, ':');
    if (json_object_is_type(value, json_type_string)) {
        add_string(out, key, js_bytes(value), indent);
    } else if (json_object_is_type(value, json_type_object) && !text_equal(key, "timings_ms")) {
        buf_add_char(out, '\n');
        JS_EACH (member, value)
            add_member(out, member.key, member.value, indent + 2);
    } else if (json_object_is_type(js_at(value, 0), json_type_object)) {
        buf_add_char(out, '\n');
        for (size_t i = 0; i < js_len(value); i++) {
            AUTO_FREE char *number = mem_printf("%zu", i + 1);
            add_member(out, number, js_at(value, i), indent + 2);
        }
    } else {
        buf_add_char(out, ' ');
        format_escaped(out, js_text(value));
        buf_add_char(out, '\n');
    }
}

void format_fields(struct buf *out, const char *heading, json_object *record)
{
    buf_printf(out, "%s\n", heading);
    JS_EACH (member, record)
        if (!is_omitted(member.key, member.value))
            add_member(out, member.key, member.value, 2);
}

void print_line(const char *format, ...)
{
    FORMAT_VARARGS(line, format);
    AUTO_BUF struct buf text = {0};
    format_escaped(&text, bytes_of(line));
    puts(buf_text(&text));
}

/* json-c escapes only the control characters that JSON forbids, and not DEL or C1. */
void print_json(json_object *value)
{
    struct bytes text = js_text(value);
    for (size_t at = 0; at < text.len;) {
        uint32_t point = 0;
        size_t len = utf8_decode(text.data + at, text.len - at, &point);
        if (len && (point < 0x7F || point > 0x9F))
            fwrite(text.data + at, 1, len, stdout);
        else
            printf("\\u%04x", len ? point : 0xFFFD);
        at += MAX(len, 1);
    }
    putchar('\n');
}

/* Returns a cell's escaped text, for the caller to free. Row 0 holds the headings. */
static char *cell(const json_object *rows, size_t row, const struct column *column)
{
    json_object *value = row ? js_get(js_at(rows, row - 1), column->key) : NULL;
    const char *plain = value ? json_object_get_string(value) : row ? "-" : column->heading;
    struct buf text = {0};
    format_escaped(&text, js_bytes(value).len ? js_bytes(value) : bytes_of(plain));
    return buf_steal(&text);
}

static int width_of(const char *text)
{
    int width = 0;
    uint32_t point;
    for (size_t len; (len = utf8_decode(text, strnlen(text, 4), &point)); text += len)
        width += MAX(wcwidth((wchar_t)point), 0);
    return width;
}

void print_table(const json_object *rows, const struct column *columns)
{
    int widths[MAX_COLUMNS] = {0};
    for (int pass = 0; pass < 2; pass++) /* the first measures, the second prints */
        for (size_t row = 0; row <= js_len(rows); row++)
            for (size_t i = 0; i < MAX_COLUMNS && columns[i].heading; i++) {
                AUTO_FREE char *text = cell(rows, row, &columns[i]);
                widths[i] = MAX(widths[i], width_of(text));
                if (pass && columns[i + 1].heading)
                    printf("%s%*s", text, widths[i] - width_of(text) + 2, "");
                else if (pass)
                    puts(text);
            }
}
