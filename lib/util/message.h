/* Typed messages. One table of fields yields a struct, its reader and its writer:
 *
 *     #define GREETING(F) F(TEXT, secret) F(INTEGER, fence, .fallback = -1)
 *     MESSAGE(greeting, GREETING)
 *
 * defines `struct greeting`, greeting_fields, greeting_read and greeting_write. A row has a kind
 * from enum field_kind, a name that is both the member's and the JSON key, and optionally more
 * members of struct field.
 *
 * Reading cannot fail, so it is safe on untrusted input: a member that is missing or has the wrong
 * type reads as NULL, false or its fallback. Strings and containers are borrowed from the JSON.
 * Writing leaves out the members that have those values. To validate, see field_read_object. */
#pragma once

#include <stddef.h>

#include "lib/util/field.h"

#define MESSAGE_TYPE_TEXT const char *
#define MESSAGE_TYPE_DATA struct bytes
#define MESSAGE_TYPE_BASE64 struct bytes
#define MESSAGE_TYPE_WORD const char *
#define MESSAGE_TYPE_TOPIC const char *
#define MESSAGE_TYPE_CHOICE const char *
#define MESSAGE_TYPE_DIGEST const char *
#define MESSAGE_TYPE_TIME const char *
#define MESSAGE_TYPE_BOOL bool
#define MESSAGE_TYPE_INTEGER int64_t
#define MESSAGE_TYPE_SECONDS double
#define MESSAGE_TYPE_NUMBER double
#define MESSAGE_TYPE_TEXTS json_object *
#define MESSAGE_TYPE_ENV json_object *
#define MESSAGE_TYPE_CONTENTS json_object *
#define MESSAGE_TYPE_ANY json_object *
#define MESSAGE_TYPE_OBJECT json_object *
#define MESSAGE_TYPE_OBJECTS json_object *

#define MESSAGE_MEMBER(kind, member, ...) MESSAGE_TYPE_##kind member;
#define MESSAGE_ROW(kind, member, ...)                                                             \
    {#member, FIELD_##kind, .offset = offsetof(message_type, member), __VA_ARGS__},

/* The arguments after `name` are the table, expanded with MESSAGE_MEMBER and with MESSAGE_ROW. */
#define MESSAGE_STRUCT(name, ...)                                                                  \
    struct name {                                                                                  \
        __VA_ARGS__                                                                                \
    };
#define MESSAGE_FIELDS(name, ...)                                                                  \
    static inline const struct field *name##_fields(void)                                          \
    {                                                                                              \
        typedef struct name message_type __attribute__((unused));                                  \
        static const struct field rows[] = {__VA_ARGS__{0}};                                       \
        return rows;                                                                               \
    }

#define MESSAGE(name, FIELDS)                                                                      \
    MESSAGE_STRUCT(name, FIELDS(MESSAGE_MEMBER))                                                   \
    MESSAGE_FIELDS(name, FIELDS(MESSAGE_ROW))                                                      \
    static inline struct name name##_read(const json_object *object)                               \
    {                                                                                              \
        struct name message;                                                                       \
        message_read(name##_fields(), object, &message);                                           \
        return message;                                                                            \
    }                                                                                              \
    static inline json_object *name##_write(const struct name *message)                            \
    {                                                                                              \
        return message_write(name##_fields(), message);                                            \
    }

/* Sets every member that `fields` lists. `object` may be NULL. */
void message_read(const struct field *fields, const json_object *object, void *message);

/* Returns a new object, with copies of the message's strings and containers. */
json_object *message_write(const struct field *fields, const void *message);
