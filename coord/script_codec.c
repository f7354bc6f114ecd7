#include "coord/script_codec.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/text.h"

/* MessagePack's type bytes. The encoder uses only the widest form of each type. */
enum {
    NIL = 0xc0,
    NO = 0xc2,
    YES = 0xc3,
    INT64 = 0xd3,
    STR32 = 0xdb,
    ARRAY32 = 0xdd,
    MAP32 = 0xdf
};

static void pack_head(struct buf *out, int type, uint64_t number)
{
    size_t width = type == INT64 ? 8 : 4;
    char head[9] = {(char)type};
    for (size_t i = 0; i < width; i++)
        head[width - i] = (char)(number >> (8 * i));
    buf_add(out, head, 1 + width);
}

static void pack_string(struct buf *out, struct bytes text)
{
    pack_head(out, STR32, text.len);
    buf_add(out, text.len ? text.data : "", text.len);
}

static void pack_decimal(struct buf *out, int64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", (long long)number);
    pack_string(out, bytes_of(digits));
}

static void pack_json(struct buf *out, json_object *value)
{
    if (json_object_is_type(value, json_type_object)) {
        pack_head(out, MAP32, js_len(value));
        JS_EACH (member, value) {
            pack_string(out, bytes_of(member.key));
            pack_json(out, member.value);
        }
    } else if (json_object_is_type(value, json_type_int)) {
        pack_decimal(out, json_object_get_int64(value));
    } else if (json_object_is_type(value, json_type_string)) {
        pack_string(out, js_bytes(value));
    } else {
        pack_head(out, ARRAY32, js_len(value));
        for (size_t i = 0; i < js_len(value); i++)
            pack_json(out, js_at(value, i));
    }
}

static void pack_member(struct buf *out, const struct script_field *field, const void *member)
{
    struct script_list list;
    switch (field->kind) {
    case SCRIPT_TEXT:
        pack_string(out, bytes_of(*(char *const *)member ? *(char *const *)member : ""));
        break;
    case SCRIPT_BYTES:
        pack_string(out, *(const struct bytes *)member);
        break;
    case SCRIPT_BOOL:
        buf_add_char(out, (char)(*(const bool *)member ? YES : NO));
        break;
    case SCRIPT_INT:
        pack_head(out, INT64, (uint64_t) * (const int64_t *)member);
        break;
    case SCRIPT_DECIMAL:
        pack_decimal(out, *(const int64_t *)member);
        break;
    case SCRIPT_ENUM:
        pack_string(out, bytes_of(field->names[*(const unsigned *)member]));
        break;
    case SCRIPT_JSON:
        pack_json(out, *(json_object *const *)member);
        break;
    case SCRIPT_STRUCT:
        script_encode(out, field->fields(), member);
        break;
    case SCRIPT_LIST:
        memcpy(&list, member, sizeof list);
        pack_head(out, ARRAY32, list.count);
        for (size_t i = 0; i < list.count; i++)
            script_encode(out, field->fields(), list.items + i * field->size);
        break;
    }
}

static bool is_absent(const struct script_field *field, const void *value)
{
    const void *member = (const char *)value + field->offset;
    if (!field->is_optional)
        return false;
    if (field->kind == SCRIPT_TEXT)
        return !*(char *const *)member || !**(char *const *)member;
    if (field->kind == SCRIPT_JSON)
        return !*(json_object *const *)member;
    return field->kind == SCRIPT_BOOL ? !*(const bool *)member : !*(const int64_t *)member;
}

void script_encode(struct buf *out, const struct script_field *fields, const void *value)
{
    size_t count = 0;
    for (const struct script_field *field = fields; field->name; field++)
        count += !is_absent(field, value);
    pack_head(out, MAP32, count);
    for (const struct script_field *field = fields; field->name; field++) {
        if (is_absent(field, value))
            continue;
        pack_string(out, bytes_of(field->name));
        pack_member(out, field, (const char *)value + field->offset);
    }
}

/* A list of the allocations of one reply. */
struct script_memory {
    struct script_memory *next;
    json_object *json;
    _Alignas(max_align_t) char data[];
};

struct decoder {
    struct bytes rest;
    char *strings; /* room for a copy of each, whose NUL needs no more than its header did */
    struct script_memory **memory;
    bool failed;
};

/* One value's header. `number` is the length of a string, an array or a map. */
struct token {
    int type;
    int64_t number;
    const char *text;
};

static void *allocate(struct script_memory **memory, size_t size)
{
    struct script_memory *block = mem_alloc(sizeof *block + size);
    block->next = *memory;
    *memory = block;
    return block->data;
}

static uint64_t read_number(struct decoder *in, size_t width, bool is_signed)
{
    in->failed |= in->rest.len < width;
    uint64_t number = !in->failed && is_signed && (in->rest.data[0] & 0x80) ? UINT64_MAX : 0;
    for (size_t i = 0; i < width && !in->failed; i++)
        number = number << 8 | (unsigned char)in->rest.data[i];
    in->rest = bytes_after(in->rest, width);
    return number;
}

static struct token read_token(struct decoder *in)
{
    int byte = (int)read_number(in, 1, false);
    struct token token = {.type = byte};
    if (byte < 0x80 || byte >= 0xe0)
        token = (struct token){INT64, (int8_t)byte};
    else if (byte < 0xa0)
        token = (struct token){byte < 0x90 ? MAP32 : ARRAY32, byte & 0x0f};
    else if (byte < NIL)
        token = (struct token){STR32, byte & 0x1f};
    else if (byte >= 0xcc && byte <= INT64)
        token = (struct token){INT64, (int64_t)read_number(in, 1U << (byte & 3), byte >= 0xd0)};
    else if (byte >= 0xd9 && byte <= STR32)
        token = (struct token){STR32, (int64_t)read_number(in, 1U << (byte - 0xd9), false)};
    else if (byte >= 0xdc)
        token = (struct token){byte | 1, (int64_t)read_number(in, 2U << (byte & 1), false)};
    else
        in->failed |= byte != NO && byte != YES;

    in->failed |= token.type != INT64 && (size_t)token.number > in->rest.len;
    if (in->failed)
        return (struct token){.type = NO};
    if (token.type == STR32) {
        token.text = memcpy(in->strings, in->rest.data, (size_t)token.number);
        in->strings += token.number + 1;
        in->rest = bytes_after(in->rest, (size_t)token.number);
    }
    return token;
}

static json_object *read_json(struct decoder *in, struct token token)
{
    if (token.type == STR32)
        return json_object_new_string_len(token.text, (int)token.number);
    if (token.type == INT64)
        return json_object_new_int64(token.number);
    if (token.type == NO || token.type == YES)
        return json_object_new_boolean(token.type == YES);
    json_object *all = token.type == MAP32 ? json_object_new_object() : json_object_new_array();
    for (int64_t i = 0; i < token.number && !in->failed; i++) {
        const char *key = token.type == MAP32 ? read_token(in).text : NULL;
        in->failed |= token.type == MAP32 && !key;
        if (key)
            js_set(all, key, read_json(in, read_token(in)));
        else if (!in->failed)
            json_object_array_add(all, read_json(in, read_token(in)));
    }
    return all;
}

static bool read_struct(struct decoder *in, struct token token, const struct script_field *fields,
                        void *value);

static bool read_member(struct decoder *in, struct token token, const struct script_field *field,
                        void *member)
{
    struct script_list list = {.count = token.type == ARRAY32 ? (size_t)token.number : 0};
    switch (field->kind) {
    case SCRIPT_TEXT:
        *(const char **)member = token.text;
        return token.text;
    case SCRIPT_BYTES:
        *(struct bytes *)member = (struct bytes){token.text, (size_t)token.number};
        return token.text;
    case SCRIPT_BOOL:
        *(bool *)member = true;
        return token.type == YES;
    case SCRIPT_INT:
    case SCRIPT_DECIMAL:
        *(int64_t *)member = token.text ? strtoll(token.text, NULL, 10) : token.number;
        return token.text || token.type == INT64;
    case SCRIPT_ENUM:
        *(unsigned *)member = (unsigned)text_index(token.text, field->names);
        return field->names[*(unsigned *)member];
    case SCRIPT_JSON:
        allocate(in->memory, 0);
        *(json_object **)member = (*in->memory)->json = read_json(in, token);
        return true;
    case SCRIPT_STRUCT:
        return read_struct(in, token, field->fields(), member);
    case SCRIPT_LIST:
        list.items = allocate(in->memory, list.count * field->size);
        memcpy(member, &list, sizeof list);
        for (size_t i = 0; i < list.count; i++)
            if (!read_struct(in, read_token(in), field->fields(), list.items + i * field->size))
                return false;
        return token.type == ARRAY32;
    }
    return false;
}

void script_clear(const struct script_field *fields, void *value)
{
    for (const struct script_field *field = fields; field->name; field++)
        if (field->kind == SCRIPT_TEXT && !field->is_optional)
            *(const char **)((char *)value + field->offset) = "";
}

static bool read_struct(struct decoder *in, struct token token, const struct script_field *fields,
                        void *value)
{
    script_clear(fields, value);
    if (token.type != MAP32) /* Lua packs an empty table as an array */
        return token.type == ARRAY32 && !token.number;
    for (int64_t i = 0; i < token.number; i++) {
        const char *name = read_token(in).text;
        const struct script_field *field = fields;
        while (field->name && !text_equal(field->name, name))
            field++;
        struct token next = read_token(in);
        if (!field->name ||
            (next.type != NO && !read_member(in, next, field, (char *)value + field->offset)))
            return false;
    }
    return !in->failed;
}

bool script_decode(struct bytes packed, const struct script_field *fields, void *value,
                   struct script_memory **memory)
{
    struct decoder in = {.rest = packed, .strings = allocate(memory, packed.len), .memory = memory};
    return read_struct(&in, read_token(&in), fields, value);
}

void script_memory_free(struct script_memory *memory)
{
    for (struct script_memory *next; memory; memory = next) {
        next = memory->next;
        json_object_put(memory->json);
        free(memory);
    }
}
