/* Converts between C structs and the MessagePack maps that Redis's Lua reads and writes. */
#pragma once

#include <stddef.h>

#include "lib/util/js.h"

enum script_kind {
    SCRIPT_TEXT,
    SCRIPT_BYTES,
    SCRIPT_BOOL,
    SCRIPT_INT,     /* a Lua number, which is a double. In a reply it may also be a string. */
    SCRIPT_DECIMAL, /* a Lua string: for integers that are large, or that Lua only passes on */
    SCRIPT_ENUM,    /* a Lua string */
    SCRIPT_JSON,    /* a Lua table. Its integers go to Lua as strings. An empty one is an array. */
    SCRIPT_STRUCT,
    SCRIPT_LIST,
};

#define SCRIPT_TYPE_TEXT() const char *
#define SCRIPT_TYPE_BYTES() struct bytes
#define SCRIPT_TYPE_BOOL() bool
#define SCRIPT_TYPE_INT() int64_t
#define SCRIPT_TYPE_DECIMAL() int64_t
#define SCRIPT_TYPE_ENUM(name) enum name
#define SCRIPT_TYPE_JSON() json_object *
#define SCRIPT_TYPE_STRUCT(name) struct name
#define SCRIPT_TYPE_LIST(name)                                                                     \
    struct {                                                                                       \
        struct name *items;                                                                        \
        size_t count;                                                                              \
    }

#define SCRIPT_DETAILS_TEXT()
#define SCRIPT_DETAILS_BYTES()
#define SCRIPT_DETAILS_BOOL()
#define SCRIPT_DETAILS_INT()
#define SCRIPT_DETAILS_DECIMAL()
#define SCRIPT_DETAILS_ENUM(name) .names = name##_names
#define SCRIPT_DETAILS_JSON()
#define SCRIPT_DETAILS_STRUCT(name) .fields = name##_table, .size = sizeof(struct name)
#define SCRIPT_DETAILS_LIST SCRIPT_DETAILS_STRUCT

/* A table of these ends with one that has no name. */
struct script_field {
    const char *name;
    size_t offset;
    enum script_kind kind;
    bool is_optional;
    const char *const *names;                   /* of an enum's values */
    const struct script_field *(*fields)(void); /* of a struct, or of a list's items */
    size_t size;                                /* of the same */
};

/* The layout of every SCRIPT_TYPE_LIST. */
struct script_list {
    char *items;
    size_t count;
};

void script_encode(struct buf *out, const struct script_field *fields, const void *value);

/* Sets the texts of a zeroed struct to "", unless they are optional. */
void script_clear(const struct script_field *fields, void *value);

/* Fills in a zeroed struct. Lua's false counts as absent. Fails on a field that the table lacks or
 * that has another type. Either way the caller frees *memory, which the struct points into. */
struct script_memory;
bool script_decode(struct bytes packed, const struct script_field *fields, void *value,
                   struct script_memory **memory);
void script_memory_free(struct script_memory *memory);
