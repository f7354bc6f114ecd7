/* An error is a code and a message. A function that can fail returns false (or NULL, or -1) and
 * fills one in; each layer above may prefix what it was doing. */
#pragma once

#include "lib/util/mem.h"

/* Columns: name, code in results, status, retryable. A test checks the result schema and the job
 * reference against this list. Codes without a status are internal and never reach a result. */
#define ERROR_LIST(X)                                                                              \
    X(INVALID_JOB, "invalid_job", "rejected", false)                                               \
    X(TOO_LARGE, "too_large", "rejected", false)                                                   \
    X(QUOTA_EXCEEDED, "quota_exceeded", "rejected", true)                                          \
    X(TENANT_SUSPENDED, "tenant_suspended", "rejected", true)                                      \
    X(EXPIRED, "expired", "rejected", false)                                                       \
    X(ID_CONFLICT, "id_conflict", "rejected", false)                                               \
    X(NOT_FOUND, "not_found", "rejected", false)                                                   \
    X(SESSION_NOT_FOUND, "session_not_found", "rejected", false)                                   \
    X(SESSION_PAUSED, "session_paused", "rejected", false)                                         \
    X(INVALID_PATH, "invalid_path", "rejected", false)                                             \
    X(PERMISSION_DENIED, "permission_denied", "rejected", false)                                   \
    X(FILE_EXISTS, "file_exists", "rejected", false)                                               \
    X(NO_MATCH, "no_match", "rejected", false)                                                     \
    X(AMBIGUOUS_MATCH, "ambiguous_match", "rejected", false)                                       \
    X(PROCESS_EXISTS, "process_exists", "rejected", false)                                         \
    X(PROCESS_CLOSED, "process_closed", "rejected", false)                                         \
    X(PROCESS_BUSY, "process_busy", "rejected", true)                                              \
    X(INVALID_SKILL, "invalid_skill", "rejected", false)                                           \
    X(AMBIGUOUS_SKILL, "ambiguous_skill", "rejected", false)                                       \
    X(SKILL_EXISTS, "skill_exists", "rejected", false)                                             \
    X(SKILL_NOT_FOUND, "skill_not_found", "rejected", false)                                       \
    X(SKILL_NOT_ACTIVE, "skill_not_active", "rejected", false)                                     \
    X(SNAPSHOT_EXISTS, "snapshot_exists", "rejected", false)                                       \
    X(URL_NOT_ALLOWED, "url_not_allowed", "rejected", false)                                       \
    X(NO_WORKER, "no_worker", "failed", true)                                                      \
    X(SANDBOX_FAILED, "sandbox_failed", "failed", true)                                            \
    X(STORE_FAILED, "store_failed", "failed", true)                                                \
    X(FETCH_FAILED, "fetch_failed", "failed", true)                                                \
    X(SKILL_ENV_FAILED, "skill_env_failed", "failed", false)                                       \
    X(DISK_FULL, "disk_full", "failed", true)                                                      \
    X(SANDBOX_LOST, "sandbox_lost", "lost", false)                                                 \
    X(STATE_LOST, "state_lost", "lost", false)                                                     \
    X(TIMED_OUT, "timed_out", "timed_out", false)                                                  \
    X(CANCELLED, "cancelled", "cancelled", false)                                                  \
    X(SYSTEM, "system", NULL, false)                                                               \
    X(CONFLICT, "conflict", NULL, false)                                                           \
    X(DAMAGED, "damaged", NULL, false)                                                             \
    X(UNREACHABLE, "unreachable", NULL, false)                                                     \
    X(ELSEWHERE, "elsewhere", NULL, false)                                                         \
    X(CHANNEL_LOST, "channel_lost", NULL, false)

enum error_code {
    ERROR_NONE,
#define X(name, text, status, retryable) ERROR_##name,
    ERROR_LIST(X)
#undef X
};

struct error {
    enum error_code code;
    int number; /* errno, if a system call failed */
    char message[2048];
};

/* These return false, so that `return error_set(...)` ends a failing function. */
bool error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends errno's text. The code is DISK_FULL where errno says so, else SYSTEM. */
bool error_system(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Replaces a SYSTEM or UNREACHABLE code with the failing component's `code`. Returns false. */
bool error_reclassify(struct error *err, enum error_code code);

const char *error_name(enum error_code code);
const char *error_status(enum error_code code);
bool error_retryable(enum error_code code);
enum error_code error_from_name(const char *name); /* SYSTEM if unknown */
