#include "proto/job_shapes.h"

#define CHOICES(...)                                                                               \
    .choices = (const char *const[])                                                               \
    {                                                                                              \
        __VA_ARGS__, NULL                                                                          \
    }
#define FIELDS(...)                                                                                \
    (const struct field[])                                                                         \
    {                                                                                              \
        __VA_ARGS__,                                                                               \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

#define ID_FIELD(name)                                                                             \
    {                                                                                              \
        name, FIELD_TEXT, FIELD_REQUIRED | FIELD_OR_DIGITS, .min = 1, .max = 128                   \
    }
#define SKILL_FIELD(name, flags)                                                                   \
    {                                                                                              \
        name, FIELD_TEXT, flags, .min = 1, .max = 256                                              \
    }
#define PATH_FIELD(name, flags)                                                                    \
    {                                                                                              \
        name, FIELD_TEXT, flags, .min = 1, .max = 4000                                             \
    }
#define OP_FIELD                                                                                   \
    {                                                                                              \
        "op", FIELD_TEXT, .flags = FIELD_REQUIRED                                                  \
    }
#define TURN_FIELD                                                                                 \
    {                                                                                              \
        "turn", FIELD_WORD, .flags = FIELD_REQUIRED | FIELD_OR_DIGITS                              \
    }
#define PAGE_FIELDS                                                                                \
    {"cursor", FIELD_TEXT, .max = 4000},                                                           \
    {                                                                                              \
        "limit", FIELD_INTEGER, .min = 1                                                           \
    }
#define BYTE_SOURCES                                                                               \
    {"base64", FIELD_DATA, .flags = FIELD_ONE_OF}, {"blob", FIELD_DIGEST, .flags = FIELD_ONE_OF},  \
    {                                                                                              \
        "url", FIELD_TEXT, FIELD_ONE_OF, .min = 1, .max = 8192                                     \
    }

const struct field job_common_fields[] = {
    {"v", FIELD_INTEGER, .min = 1, .max = 1},
    ID_FIELD("id"),
    {"type", FIELD_CHOICE, FIELD_REQUIRED,
     CHOICES("exec", "register", "activate", "deactivate", "attachment", "skill", "cancel")},
    {"session", FIELD_TEXT, FIELD_OR_DIGITS, .min = 1, .max = 256},
    {"tenant", .kind = FIELD_WORD},
    {"profile", .kind = FIELD_WORD},
    {"visible", .kind = FIELD_TEXTS},
    {"reply_to", .kind = FIELD_TOPIC},
    {"expires_at", .kind = FIELD_TIME},
    {"meta", FIELD_ANY, .max = 64 * KIB},
    {0},
};

static const struct field exec_fields[] = {
    {"command", FIELD_TEXT, FIELD_ONE_OF, .min = 1},
    {"argv", FIELD_TEXTS, FIELD_ONE_OF, .min = 1},
    PATH_FIELD("workdir", 0),
    SKILL_FIELD("skill", 0),
    {"env", .kind = FIELD_ENV},
    {"stdin", FIELD_DATA, .flags = FIELD_EXCLUSIVE},
    {"stdin_base64", FIELD_BASE64, .flags = FIELD_EXCLUSIVE},
    {"timeout_sec", .kind = FIELD_SECONDS},
    {"output_limit", .kind = FIELD_INTEGER},
    {"output_encoding", FIELD_CHOICE, CHOICES("text", "base64")},
    {"stream", .kind = FIELD_BOOL},
    {"retry", .kind = FIELD_BOOL},
    {0},
};

static const struct field source_fields[] = {
    PATH_FIELD("path", FIELD_ONE_OF),
    {"contents", FIELD_CONTENTS, .flags = FIELD_ONE_OF},
    BYTE_SOURCES,
    {0},
};

static const struct field register_fields[] = {
    {"source", FIELD_OBJECT, FIELD_REQUIRED, .fields = source_fields},
    SKILL_FIELD("name", 0),
    {"description", FIELD_TEXT, .max = 8192},
    PATH_FIELD("subdir", 0),
    {"aliases", FIELD_TEXTS, .max = 32},
    {"replace", .kind = FIELD_BOOL},
    {"if_digest", .kind = FIELD_DIGEST},
    {"dry_run", .kind = FIELD_BOOL},
    {0},
};

static const struct field file_fields[] = {
    {"name", .kind = FIELD_DATA},
    {"mime", FIELD_TEXT, .min = 1, .max = 255},
    BYTE_SOURCES,
    {0},
};

const struct job_shape job_shapes[] = {
    {"exec", NULL, true, exec_fields},
    {"cancel", NULL, false, FIELDS(ID_FIELD("target"))},
    {"register", NULL, false, register_fields},
    {"activate", NULL, true,
     FIELDS(SKILL_FIELD("skill", FIELD_REQUIRED), {"digest", .kind = FIELD_DIGEST})},
    {"deactivate", NULL, true, FIELDS(SKILL_FIELD("skill", FIELD_REQUIRED))},
    {"attachment", "put", true,
     FIELDS(OP_FIELD, TURN_FIELD, {"files", FIELD_OBJECTS, .fields = file_fields},
            {"append", .kind = FIELD_BOOL})},
    {"attachment", "collect", true,
     FIELDS(OP_FIELD, TURN_FIELD, {"max_files", .kind = FIELD_INTEGER},
            {"max_file_bytes", .kind = FIELD_INTEGER}, {"max_total_bytes", .kind = FIELD_INTEGER})},
    {"attachment", "purge", true, FIELDS(OP_FIELD, {"older_than_sec", .kind = FIELD_INTEGER})},
    {"skill", "list", false, FIELDS(OP_FIELD, PAGE_FIELDS)},
    {"skill", "get", false, FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED))},
    {"skill", "files", false, FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), PAGE_FIELDS)},
    {"skill", "read", false,
     FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), PATH_FIELD("path", FIELD_REQUIRED),
            {"encoding", FIELD_CHOICE, CHOICES("text", "base64")},
            {"byte_offset", .kind = FIELD_INTEGER}, {"max_bytes", FIELD_INTEGER, .min = 1})},
    {"skill", "delete", false,
     FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), {"if_digest", .kind = FIELD_DIGEST})},
    {0},
};
