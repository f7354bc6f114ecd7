#include "proto/job_shapes.h"

#include <pthread.h>

#include "lib/util/text.h"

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
#define ENCODING_FIELD(name)                                                                       \
    {                                                                                              \
        name, FIELD_CHOICE, CHOICES("text", "base64")                                              \
    }
#define TIMEOUT_FIELD                                                                              \
    {                                                                                              \
        "timeout_sec", .kind = FIELD_SECONDS                                                       \
    }
#define PROGRAM_FIELDS                                                                             \
    {"command", FIELD_TEXT, FIELD_ONE_OF, .min = 1},                                               \
        {"argv", FIELD_TEXTS, FIELD_ONE_OF, .min = 1}, PATH_FIELD("workdir", 0),                   \
        SKILL_FIELD("skill", 0), {"env", .kind = FIELD_ENV},                                       \
        {"stdin", FIELD_DATA, .flags = FIELD_EXCLUSIVE},                                           \
        {"stdin_base64", FIELD_BASE64, .flags = FIELD_EXCLUSIVE}, TIMEOUT_FIELD
#define FILE_FIELDS(path_flags) OP_FIELD, PATH_FIELD("path", path_flags), TIMEOUT_FIELD
#define SEARCH_FIELDS                                                                              \
    FILE_FIELDS(0), PATH_FIELD("pattern", FIELD_REQUIRED),                                         \
    {                                                                                              \
        "offset", FIELD_INTEGER, .min = 1                                                          \
    }
#define PROCESS_FIELDS                                                                             \
    OP_FIELD,                                                                                      \
    {                                                                                              \
        "name", FIELD_WORD, .flags = FIELD_REQUIRED                                                \
    }
#define TERMINAL_FIELDS                                                                            \
    {"rows", FIELD_INTEGER, .min = 1},                                                             \
    {                                                                                              \
        "columns", FIELD_INTEGER, .min = 1                                                         \
    }

const struct field job_common_fields[] = {
    {"v", FIELD_INTEGER, .min = 1, .max = 1},
    ID_FIELD("id"),
    {"type", FIELD_CHOICE, FIELD_REQUIRED,
     CHOICES("exec", "register", "activate", "deactivate", "attachment", "skill", "file", "process",
             "session", "cancel")},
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
    PROGRAM_FIELDS,
    {"output_limit", .kind = FIELD_INTEGER},
    ENCODING_FIELD("output_encoding"),
    {"stream", .kind = FIELD_BOOL},
    {"retry", .kind = FIELD_BOOL},
    {0},
};

static const struct field source_rows[] = {
    PATH_FIELD("path", FIELD_ONE_OF),
    {"contents", FIELD_CONTENTS, .flags = FIELD_ONE_OF},
    BYTE_SOURCES,
    {0},
};

static const struct field *source_fields(void)
{
    return source_rows;
}

static const struct field register_fields[] = {
    {"source", FIELD_OBJECT, FIELD_REQUIRED, .fields = source_fields},
    SKILL_FIELD("name", 0),
    {"description", FIELD_TEXT, .max = 8192},
    PATH_FIELD("subdir", 0),
    {"aliases", FIELD_TEXTS, .max = 32},
    {"replace", .kind = FIELD_BOOL},
    {"if_digest", .kind = FIELD_DIGEST},
    {"dry_run", .kind = FIELD_BOOL},
    {"by_model", .kind = FIELD_BOOL},
    {0},
};

static const struct field file_rows[] = {
    {"name", .kind = FIELD_DATA},
    {"mime", FIELD_TEXT, .min = 1, .max = 255},
    BYTE_SOURCES,
    {0},
};

static const struct field *file_fields(void)
{
    return file_rows;
}

const struct job_shape job_shapes[] = {
    {"exec", NULL, true, exec_fields},
    {"cancel", NULL, false,
     FIELDS({"target", FIELD_TEXT, FIELD_ONE_OF | FIELD_OR_DIGITS, .min = 1, .max = 128},
            {"all", FIELD_BOOL, .flags = FIELD_ONE_OF})},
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
    {"file", "read", true,
     FIELDS(FILE_FIELDS(FIELD_REQUIRED), {"offset", FIELD_INTEGER, FIELD_EXCLUSIVE, .min = 1},
            {"limit", FIELD_INTEGER, .min = 1}, ENCODING_FIELD("encoding"),
            {"byte_offset", FIELD_INTEGER, .flags = FIELD_EXCLUSIVE},
            {"max_bytes", FIELD_INTEGER, .min = 1})},
    {"file", "write", true,
     FIELDS(FILE_FIELDS(FIELD_REQUIRED), {"content", FIELD_DATA, .flags = FIELD_REQUIRED},
            ENCODING_FIELD("encoding"), {"mode", FIELD_CHOICE, CHOICES("overwrite", "append")})},
    {"file", "edit", true,
     FIELDS(FILE_FIELDS(FIELD_REQUIRED), {"old", FIELD_DATA, FIELD_REQUIRED, .min = 1},
            {"new", FIELD_DATA, .flags = FIELD_REQUIRED}, {"all", .kind = FIELD_BOOL})},
    {"file", "glob", true, FIELDS(SEARCH_FIELDS)},
    {"file", "grep", true, FIELDS(SEARCH_FIELDS, PATH_FIELD("include", 0))},
    {"process", "start", true,
     FIELDS(PROCESS_FIELDS, PROGRAM_FIELDS, {"pty", .kind = FIELD_BOOL}, TERMINAL_FIELDS)},
    {"process", "write", true,
     FIELDS(PROCESS_FIELDS, {"data", FIELD_DATA, .max = MIB}, ENCODING_FIELD("encoding"),
            {"eof", .kind = FIELD_BOOL}, TERMINAL_FIELDS)},
    {"process", "read", true,
     FIELDS(PROCESS_FIELDS, {"cursor", FIELD_TEXT, .max = 4000},
            {"wait_sec", FIELD_SECONDS, .flags = FIELD_OR_ZERO},
            {"output_limit", FIELD_INTEGER, .min = 1}, ENCODING_FIELD("output_encoding"))},
    {"process", "stop", true, FIELDS(PROCESS_FIELDS)},
    {"process", "list", true, FIELDS(OP_FIELD)},
    {"session", "status", true, FIELDS(OP_FIELD)},
    {"session", "checkpoint", true, FIELDS(OP_FIELD)},
    {"session", "hibernate", true, FIELDS(OP_FIELD)},
    {"session", "close", true, FIELDS(OP_FIELD)},
    {"skill", "list", false, FIELDS(OP_FIELD, PAGE_FIELDS)},
    {"skill", "get", false, FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED))},
    {"skill", "files", false, FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), PAGE_FIELDS)},
    {"skill", "read", false,
     FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), PATH_FIELD("path", FIELD_REQUIRED),
            ENCODING_FIELD("encoding"), {"byte_offset", .kind = FIELD_INTEGER},
            {"max_bytes", FIELD_INTEGER, .min = 1})},
    {"skill", "delete", false,
     FIELDS(OP_FIELD, SKILL_FIELD("skill", FIELD_REQUIRED), {"if_digest", .kind = FIELD_DIGEST})},
    {0},
};

static const char *types[MAX_JOB_TYPES + 1];

static void list_types(void)
{
    size_t count = 0;
    for (const struct job_shape *shape = job_shapes; shape->type; shape++)
        if (count < MAX_JOB_TYPES - 1 && !text_in(shape->type, types))
            types[count++] = shape->type;
    types[count] = "unknown";
}

const char *job_type_name(size_t number)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_types);
    return types[number];
}

size_t job_type_number(const char *type)
{
    size_t number = 0;
    while (job_type_name(number + 1) && !text_equal(type, types[number]))
        number++;
    return number;
}
