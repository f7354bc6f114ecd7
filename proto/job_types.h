/* The job types and their fields. One row yields the type's validation, its struct and the name of
 * its handler in worker/jobs. schemas/job.json says the same, and a test compares the two.
 *
 * The order of a row's fields is that of the job's normal form, whose digest tells whether two
 * records are the same job. Fields may be added, but their order must not change. */
#pragma once

#include "lib/util/message.h"

#define MAX_LABEL (16 * KIB) /* of a process */

enum job_class {
    JOB_TASK,      /* the worker does it */
    JOB_EXCLUSIVE, /* a task that ends the sandbox, and so waits for parallel jobs */
    JOB_RUN,       /* the guest does it, and remembers it for the session's next owner */
    JOB_REQUEST,   /* a run about a named process: it is always parallel, and starts no sandbox */
};

enum job_flag {
    JOB_NEEDS_SESSION = 1,
    JOB_READ_ONLY = 2, /* running it twice does no harm */
};

extern const char *job_type_names[]; /* each `type` once, then NULL */
extern const char *const job_encodings[];
extern const char *const job_write_modes[];
extern const char *const job_path_bases[];
extern const char *const job_networks[];
extern const char *const job_ttl_actions[];
extern const char *const job_configure_fields[];

/* clang-format off */
#define JOB_COMMON_FIELDS(F)                                                                       \
    F(INTEGER, v, .min = 1, .max = 1)                                                              \
    F(TEXT, id, .flags = FIELD_REQUIRED | FIELD_OR_DIGITS, .min = 1, .max = 128)                   \
    F(CHOICE, type, .flags = FIELD_REQUIRED, .choices = job_type_names)                            \
    F(TEXT, session, .flags = FIELD_OR_DIGITS, .min = 1, .max = 256)                               \
    F(WORD, tenant) F(WORD, profile) F(TEXTS, visible) F(TOPIC, reply_to) F(TIME, expires_at)      \
    F(ANY, meta, .max = 64 * KIB) F(TEXTS, profiles, .min = 1) F(BOOL, must_exist)

#define F_OP(F) F(TEXT, op, .flags = FIELD_REQUIRED)
#define F_USER(F) F(TEXT, user, .flags = FIELD_OR_DIGITS, .min = 1, .max = 256)
#define F_SKILL(F, name, needs) F(TEXT, name, .flags = (needs), .min = 1, .max = 256)
#define F_PATH(F, name, needs) F(TEXT, name, .flags = (needs), .min = 1, .max = 4000)
#define F_ENCODING(F, name) F(CHOICE, name, .choices = job_encodings)
#define F_OPTIONAL(F, name) F(INTEGER, name, .fallback = -1) /* for which 0 is a value */
#define F_TURN(F) F(WORD, turn, .flags = FIELD_REQUIRED | FIELD_OR_DIGITS)
#define F_PAGE(F) F(TEXT, cursor, .max = 4000) F(INTEGER, limit, .min = 1)
#define F_SNAPSHOT(F, name) F(TEXT, name, .flags = FIELD_REQUIRED, .min = 1, .max = 256)
#define F_FILE(F, path_needs)                                                                      \
    F_OP(F) F_PATH(F, path, path_needs) F(SECONDS, timeout_sec) F_USER(F)                          \
    F(CHOICE, relative_to, .choices = job_path_bases) F(BOOL, privileged)
#define F_PERMISSIONS(F) F(TEXT, permissions, .min = 1, .max = 5) /* in octal */
#define F_SEARCH(F) F_FILE(F, 0) F_PATH(F, pattern, FIELD_REQUIRED) F(INTEGER, offset, .min = 1)
#define F_PROCESS(F)                                                                               \
    F_OP(F) F(WORD, name, .flags = FIELD_ONE_OF) F(INTEGER, pid, .flags = FIELD_ONE_OF, .min = 1)
#define F_OUTPUT(F)                                                                                \
    F(SECONDS, wait_sec, .flags = FIELD_OR_ZERO) F(INTEGER, output_limit, .min = 1)                \
    F_ENCODING(F, output_encoding) F(WORD, reader) F(SECONDS, hold_sec, .flags = FIELD_OR_ZERO)
#define F_TERMINAL(F) F(INTEGER, rows, .min = 1) F(INTEGER, columns, .min = 1)
#define F_BYTES(F)                                                                                 \
    F(DATA, base64, .flags = FIELD_ONE_OF) F(DIGEST, blob, .flags = FIELD_ONE_OF)                  \
    F(TEXT, url, .flags = FIELD_ONE_OF, .min = 1, .max = 8192)
#define F_PROGRAM(F)                                                                               \
    F(TEXT, command, .flags = FIELD_ONE_OF, .min = 1)                                              \
    F(TEXTS, argv, .flags = FIELD_ONE_OF, .min = 1)                                                \
    F_PATH(F, workdir, 0) F_SKILL(F, skill, 0) F(ENV, env)                                         \
    F(DATA, stdin, .flags = FIELD_EXCLUSIVE) F(BASE64, stdin_base64, .flags = FIELD_EXCLUSIVE)     \
    F(SECONDS, timeout_sec) F_USER(F) F(BOOL, merge_output) F(BOOL, workdir_must_exist)
#define F_SKILL_SOURCE(F)                                                                          \
    F_PATH(F, path, FIELD_ONE_OF) F(CONTENTS, contents, .flags = FIELD_ONE_OF) F_BYTES(F)
#define F_HTTPS_PORTS(F, name) F(TEXTS, name, .flags = FIELD_OR_DIGITS, .max = 128)
#define F_PORT(F)                                                                                  \
    F_OP(F) F(TEXT, port, .flags = FIELD_REQUIRED | FIELD_OR_DIGITS, .min = 1, .max = 20)          \
    F(BOOL, parallel)
#define F_ALLOWLIST(F) F(TEXTS, allow, .flags = FIELD_REQUIRED, .max = 100)
#define F_ATTACHMENT(F) F(DATA, name) F(TEXT, mime, .min = 1, .max = 255) F_BYTES(F)

/* JOB(name, type, op or NULL, class, flags, fields) */
#define JOB_TYPES(JOB, F)                                                                          \
    JOB(exec, "exec", NULL, JOB_RUN, JOB_NEEDS_SESSION,                                            \
        F_PROGRAM(F) F_OPTIONAL(F, output_limit) F_ENCODING(F, output_encoding) F(BOOL, stream)    \
        F(BOOL, retry) F(BOOL, parallel) F(WORD, context)                                          \
        F(DIGEST, stdin_blob, .flags = FIELD_EXCLUSIVE) F(BOOL, reset) F_PATH(F, start_dir, 0))    \
    JOB(code, "code", NULL, JOB_RUN, JOB_NEEDS_SESSION,                                            \
        F(TEXT, code, .flags = FIELD_ONE_OF) F(WORD, context) F(BOOL, reset)                       \
        F_PATH(F, workdir, 0) F(ENV, env) F_USER(F) F(SECONDS, timeout_sec)                        \
        F_OPTIONAL(F, output_limit) F(BOOL, stream) F(BOOL, parallel)                              \
        F_PATH(F, start_dir, 0) F(BOOL, json_outputs) F(BOOL, close, .flags = FIELD_ONE_OF))       \
    JOB(register_skill, "register", NULL, JOB_TASK, 0,                                             \
        F(OBJECT, source, .flags = FIELD_REQUIRED, .fields = skill_source_fields)                  \
        F_SKILL(F, name, 0) F(TEXT, description, .max = 8192) F_PATH(F, subdir, 0)                 \
        F(TEXTS, aliases, .max = 32) F(BOOL, replace) F(DIGEST, if_digest) F(BOOL, dry_run)        \
        F(BOOL, by_model))                                                                         \
    JOB(activate, "activate", NULL, JOB_TASK, JOB_NEEDS_SESSION,                                   \
        F_SKILL(F, skill, FIELD_REQUIRED) F(DIGEST, digest))                                       \
    JOB(deactivate, "deactivate", NULL, JOB_TASK, JOB_NEEDS_SESSION,                               \
        F_SKILL(F, skill, FIELD_REQUIRED))                                                         \
    JOB(attachment_put, "attachment", "put", JOB_TASK, JOB_NEEDS_SESSION,                          \
        F_OP(F) F_TURN(F) F(OBJECTS, files, .fields = attachment_spec_fields) F(BOOL, append))     \
    JOB(attachment_collect, "attachment", "collect", JOB_TASK, JOB_NEEDS_SESSION,                  \
        F_OP(F) F_TURN(F) F_OPTIONAL(F, max_files) F_OPTIONAL(F, max_file_bytes)                   \
        F_OPTIONAL(F, max_total_bytes))                                                            \
    JOB(attachment_purge, "attachment", "purge", JOB_TASK, JOB_NEEDS_SESSION,                      \
        F_OP(F) F(INTEGER, older_than_sec))                                                        \
    JOB(skill_list, "skill", "list", JOB_TASK, JOB_READ_ONLY, F_OP(F) F_PAGE(F))                   \
    JOB(skill_get, "skill", "get", JOB_TASK, 0, F_OP(F) F_SKILL(F, skill, FIELD_REQUIRED))         \
    JOB(skill_files, "skill", "files", JOB_TASK, 0,                                                \
        F_OP(F) F_SKILL(F, skill, FIELD_REQUIRED) F_PAGE(F))                                       \
    JOB(skill_read, "skill", "read", JOB_TASK, JOB_READ_ONLY,                                      \
        F_OP(F) F_SKILL(F, skill, FIELD_REQUIRED) F_PATH(F, path, FIELD_REQUIRED)                  \
        F_ENCODING(F, encoding) F(INTEGER, byte_offset) F(INTEGER, max_bytes, .min = 1))           \
    JOB(skill_delete, "skill", "delete", JOB_TASK, 0,                                              \
        F_OP(F) F_SKILL(F, skill, FIELD_REQUIRED) F(DIGEST, if_digest))                            \
    JOB(file_read, "file", "read", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                     \
        F_FILE(F, FIELD_REQUIRED) F(INTEGER, offset, .flags = FIELD_EXCLUSIVE, .min = 1)           \
        F(INTEGER, limit, .min = 1) F_ENCODING(F, encoding)                                        \
        F(INTEGER, byte_offset, .flags = FIELD_EXCLUSIVE) F(INTEGER, max_bytes, .min = 1)          \
        F(BOOL, parallel) F(BOOL, as_blob) F(BOOL, details))                                       \
    JOB(file_write, "file", "write", JOB_RUN, JOB_NEEDS_SESSION,                                   \
        F_FILE(F, FIELD_REQUIRED) F(DATA, content, .flags = FIELD_ONE_OF)                          \
        F_ENCODING(F, encoding) F(CHOICE, mode, .choices = job_write_modes) F(BOOL, parallel)      \
        F(DIGEST, blob, .flags = FIELD_ONE_OF) F_PERMISSIONS(F) F(CONTENTS, xattrs))               \
    JOB(file_edit, "file", "edit", JOB_RUN, JOB_NEEDS_SESSION,                                     \
        F_FILE(F, FIELD_REQUIRED) F(DATA, old, .flags = FIELD_REQUIRED, .min = 1)                  \
        F(DATA, new, .flags = FIELD_REQUIRED) F(BOOL, all) F(BOOL, parallel))                      \
    JOB(file_glob, "file", "glob", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                     \
        F_SEARCH(F) F(BOOL, parallel))                                                             \
    JOB(file_grep, "file", "grep", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                     \
        F_SEARCH(F) F_PATH(F, include, 0) F(BOOL, parallel))                                       \
    JOB(file_stat, "file", "stat", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                     \
        F_FILE(F, FIELD_REQUIRED) F(BOOL, follow) F(BOOL, parallel))                               \
    JOB(file_list, "file", "list", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                     \
        F_FILE(F, 0) F(INTEGER, depth, .min = 1, .max = 256) F(TEXT, cursor, .max = 8192)          \
        F(INTEGER, limit, .min = 1) F(BOOL, parallel))                                             \
    JOB(file_mkdir, "file", "mkdir", JOB_RUN, JOB_NEEDS_SESSION,                                   \
        F_FILE(F, FIELD_REQUIRED) F_PERMISSIONS(F) F(BOOL, parallel))                              \
    JOB(file_move, "file", "move", JOB_RUN, JOB_NEEDS_SESSION,                                     \
        F_FILE(F, FIELD_REQUIRED) F_PATH(F, to, FIELD_REQUIRED) F(BOOL, replace)                   \
        F(BOOL, parallel))                                                                         \
    JOB(file_remove, "file", "remove", JOB_RUN, JOB_NEEDS_SESSION,                                 \
        F_FILE(F, FIELD_REQUIRED) F(BOOL, recursive) F(BOOL, parallel))                            \
    JOB(file_watch, "file", "watch", JOB_RUN, JOB_NEEDS_SESSION | JOB_READ_ONLY,                   \
        F_FILE(F, FIELD_REQUIRED) F(BOOL, recursive) F(TEXT, cursor, .max = 4000)                  \
        F(SECONDS, wait_sec, .flags = FIELD_OR_ZERO) F(BOOL, close) F(BOOL, parallel)              \
        F(BOOL, details) F(BOOL, consume))                                                         \
    JOB(process_start, "process", "start", JOB_RUN, JOB_NEEDS_SESSION,                             \
        F_OP(F) F(WORD, name, .flags = FIELD_REQUIRED) F_PROGRAM(F) F(BOOL, pty) F_TERMINAL(F)     \
        F(BOOL, parallel) F(BOOL, lossless) F(BOOL, eof) F(TEXT, label, .max = MAX_LABEL)          \
        F_OUTPUT(F))                                                                               \
    JOB(process_write, "process", "write", JOB_REQUEST, JOB_NEEDS_SESSION,                         \
        F_PROCESS(F) F(DATA, data, .max = MIB) F_ENCODING(F, encoding) F(BOOL, eof) F_TERMINAL(F)) \
    JOB(process_read, "process", "read", JOB_REQUEST, JOB_NEEDS_SESSION | JOB_READ_ONLY,           \
        F_PROCESS(F) F(TEXT, cursor, .max = 4000) F_OUTPUT(F) F(BOOL, wait_for_save))              \
    JOB(process_signal, "process", "signal", JOB_REQUEST, JOB_NEEDS_SESSION,                       \
        F_PROCESS(F)                                                                               \
        F(TEXT, signal, .flags = FIELD_REQUIRED | FIELD_OR_DIGITS, .min = 1, .max = 64))           \
    JOB(process_stop, "process", "stop", JOB_REQUEST, JOB_NEEDS_SESSION, F_PROCESS(F))             \
    JOB(process_list, "process", "list", JOB_REQUEST, JOB_NEEDS_SESSION | JOB_READ_ONLY, F_OP(F))  \
    JOB(port_expose, "port", "expose", JOB_TASK, JOB_NEEDS_SESSION,                                \
        F_PORT(F) F(BOOL, public) F(TEXT, host, .min = 1, .max = 255) F(WORD, key_id)              \
        F(TEXT, seed, .min = 32, .max = 256) F_HTTPS_PORTS(F, https_ports))                        \
    JOB(port_list, "port", "list", JOB_TASK, JOB_NEEDS_SESSION | JOB_READ_ONLY,                    \
        F_OP(F) F(BOOL, parallel))                                                                 \
    JOB(port_close, "port", "close", JOB_TASK, JOB_NEEDS_SESSION, F_PORT(F))                       \
    JOB(session_status, "session", "status", JOB_TASK, JOB_NEEDS_SESSION, F_OP(F))                 \
    JOB(session_checkpoint, "session", "checkpoint", JOB_TASK, JOB_NEEDS_SESSION, F_OP(F))         \
    JOB(session_hibernate, "session", "hibernate", JOB_EXCLUSIVE, JOB_NEEDS_SESSION, F_OP(F))      \
    JOB(session_close, "session", "close", JOB_EXCLUSIVE, JOB_NEEDS_SESSION,                       \
        F_OP(F) F(BOOL, force))                                                                    \
    JOB(session_configure, "session", "configure", JOB_TASK, JOB_NEEDS_SESSION,                    \
        F_OP(F) F(TEXT, image, .min = 1, .max = 400) F(NUMBER, cpus)                               \
        F(INTEGER, memory_mb, .min = 1) F(INTEGER, pids, .min = 1)                                 \
        F(INTEGER, workspace_mb, .min = 1)                                                         \
        F(OBJECT, network, .flags = FIELD_OR_CHOICE, .choices = job_networks,                      \
          .fields = allowlist_fields)                                                              \
        F(ENV, env) F(CONTENTS, labels) F(SECONDS, ttl_sec)                                        \
        F(TEXTS, reset, .choices = job_configure_fields) F(SECONDS, min_ttl_sec)                   \
        F(CHOICE, on_ttl, .choices = job_ttl_actions) F(BOOL, auto_resume)                         \
        F(INTEGER, paused_retain_sec, .min = 1)                                                    \
        F(TEXT, env_from, .flags = FIELD_OR_DIGITS, .min = 1, .max = 256))                         \
    JOB(session_pause, "session", "pause", JOB_EXCLUSIVE, JOB_NEEDS_SESSION, F_OP(F))              \
    JOB(session_resume, "session", "resume", JOB_TASK, JOB_NEEDS_SESSION,                          \
        F_OP(F) F(SECONDS, ttl_sec) F(SECONDS, min_ttl_sec))                                       \
    JOB(session_metrics, "session", "metrics", JOB_TASK, JOB_NEEDS_SESSION | JOB_READ_ONLY,        \
        F_OP(F))                                                                                   \
    JOB(session_list, "session", "list", JOB_TASK, JOB_READ_ONLY,                                  \
        F_OP(F) F(CONTENTS, labels) F_PAGE(F))                                                     \
    JOB(snapshot_save, "snapshot", "save", JOB_TASK, JOB_NEEDS_SESSION,                            \
        F_OP(F) F(WORD, name, .flags = FIELD_REQUIRED) F(BOOL, replace))                           \
    JOB(snapshot_restore, "snapshot", "restore", JOB_EXCLUSIVE, JOB_NEEDS_SESSION,                 \
        F_OP(F) F_SNAPSHOT(F, snapshot))                                                           \
    JOB(snapshot_list, "snapshot", "list", JOB_TASK, JOB_READ_ONLY, F_OP(F) F_PAGE(F))             \
    JOB(snapshot_diff, "snapshot", "diff", JOB_TASK, JOB_READ_ONLY,                                \
        F_OP(F) F_SNAPSHOT(F, from) F_SNAPSHOT(F, to) F(TEXT, cursor, .max = 16384)                \
        F(INTEGER, limit, .min = 1))                                                               \
    JOB(snapshot_delete, "snapshot", "delete", JOB_TASK, 0, F_OP(F) F_SNAPSHOT(F, snapshot))       \
    JOB(snapshot_purge, "snapshot", "purge", JOB_TASK, JOB_NEEDS_SESSION, F_OP(F))                 \
    JOB(cancel, "cancel", NULL, JOB_TASK, 0,                                                       \
        F(TEXT, target, .flags = FIELD_ONE_OF | FIELD_OR_DIGITS, .min = 1, .max = 128)             \
        F(BOOL, all, .flags = FIELD_ONE_OF))
/* clang-format on */

MESSAGE(job_common, JOB_COMMON_FIELDS)

/* Objects inside jobs, and groups of fields that several types share. */
MESSAGE(skill_source, F_SKILL_SOURCE)
MESSAGE(attachment_spec, F_ATTACHMENT)
MESSAGE(allowlist, F_ALLOWLIST)
MESSAGE(byte_source, F_BYTES)
MESSAGE(program_spec, F_PROGRAM)
MESSAGE(process_selector, F_PROCESS)
MESSAGE(output_spec, F_OUTPUT)

#define JOB_STRUCT(name, type, op, class, flags, ...) MESSAGE_STRUCT(name##_job, __VA_ARGS__)
JOB_TYPES(JOB_STRUCT, MESSAGE_MEMBER)

#define JOB_KIND(name, ...) JOB_##name,
enum job_kind { JOB_TYPES(JOB_KIND, MESSAGE_MEMBER) JOB_KIND_COUNT };

struct job_type {
    const char *type;
    const char *op; /* NULL if the type has no operations */
    enum job_kind kind;
    enum job_class class;
    unsigned flags;
    const struct field *(*fields)(void);
};

extern const struct job_type job_types[JOB_KIND_COUNT];

/* A job's fields. Strings and containers are borrowed from its body. */
#define JOB_MEMBER(name, ...) struct name##_job name;
struct job_spec {
    const struct job_type *type;
    struct job_common common;
    bool is_parallel;
    const char *process; /* the name or pid of the process that it is about, or NULL */
    union {
        JOB_TYPES(JOB_MEMBER, MESSAGE_MEMBER)
    } as;
};

/* As the Redis scripts know it. */
const char *job_class_name(enum job_class class);

/* The row of a job's `type` and `op`, or NULL. */
const struct job_type *job_type_of(const json_object *body);

/* Reads a body in normal form. False, with only `common` set, if its type is unknown. */
bool job_spec_read(struct job_spec *spec, const json_object *body);

/* Whether a job that a sandbox may have started is run again, rather than lost with it. */
bool job_spec_is_repeatable(const struct job_spec *spec);

/* The values of the metrics' label `type`, by number: each type of job, then "unknown", then NULL.
 */
#define MAX_JOB_TYPES 16
const char *job_type_name(size_t number);
size_t job_type_number(const char *type);
