#include "cli/common/output.h"

#include <string.h>

#include "lib/util/text.h"

#define MAX_BASE64 60

void format_escaped(struct buf *out, struct bytes text)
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
    text.len -= text.len && text.data[text.len - 1] == '\n';
    bool block = memchr(text.data, '\n', text.len);
    for (size_t at = 0; at <= text.len;) {
        const char *end = memchr(text.data + at, '\n', text.len - at);
        size_t len = end ? (size_t)(end - text.data) - at : text.len - at;
        if (block)
            buf_printf(out, "\n%*s|", indent + 2, "");
        buf_add(out, " ", len > 0);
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
