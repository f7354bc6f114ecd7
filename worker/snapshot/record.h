/* The session record in the blob store: what must outlast Redis. It is one document, and it names
 * the session's checkpoint. docs/storage.md has the format. */
#pragma once

#include "lib/store/store.h"
#include "lib/util/message.h"

#define RECORD_FORMAT 2
#define BLOB_DIR_SESSIONS "sessions"
#define BLOB_DIR_CHECKPOINTS "checkpoints"
#define CHECKPOINT_TOKEN_DIGITS 16

/* clang-format off */
#define SESSION_RECORD(F)                                                                          \
    F(INTEGER, format) F(TEXT, session) F(INTEGER, fence) F(INTEGER, revision)                     \
    F(INTEGER, expires_ms) F(ANY, fields) F(OBJECTS, ledger)                                       \
    F(TEXT, log)        /* 16 hex digits; absent until its first save, and after `close` */        \
    F(INTEGER, log_seq) /* an entry that exists, or 0; `ledger` has the jobs up to it */           \
    F(INTEGER, purged_ms) /* `ledger` has only summaries of the jobs that had ended by then */ \
    F(ANY, checkpoint)  /* of format 1, until the log has its files */
MESSAGE(session_record, SESSION_RECORD)

#define CHECKPOINT(F)                                                                              \
    F(TEXT, at) F(TEXT, stamp) F(TEXTS, staged) F(TEXT, token) F(TEXT, digest) F(INTEGER, bytes)   \
    F(INTEGER, tar_bytes) F(INTEGER, entries, .fallback = -1) F(TEXTS, left_out)
MESSAGE(checkpoint, CHECKPOINT)
/* clang-format on */

/* `session` is TENANT:SESSION. The keys are TENANT/sessions/HEX.json, where HEX is the SHA-256 of
 * the session's name, and TENANT/checkpoints/HEX-TOKEN.tar.zst. The caller frees them. */
char *record_key(const char *session);
char *record_checkpoint_key(const char *session, const json_object *checkpoint);

/* Whether an object of the store is a record, by its key. */
bool record_is_key(const char *key);

/* The session's log, or 0. */
uint64_t record_log(const struct session_record *record);

/* Blocks. Returns a new object, which is empty if there is no such record. */
json_object *record_read(struct store *store, const char *key, struct store_version *version,
                         struct error *err);
