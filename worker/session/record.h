/* A session's *record* in the blob store: what must outlast Redis. It is one document, changed by
 * compare-and-swap and never by an older fence, and it names the session's checkpoint.
 * docs/storage.md has the format. Every call blocks. */
#pragma once

#include "worker/session/private.h"

#define RECORD_FORMAT 1
#define SHELF_SESSIONS "sessions"
#define SHELF_CHECKPOINTS "checkpoints"
#define CHECKPOINT_TOKEN_DIGITS 16

/* `session` is TENANT:SESSION. The keys are TENANT/sessions/HEX.json, where HEX is the SHA-256 of
 * the session's name, and TENANT/checkpoints/HEX-TOKEN.tar.zst. The caller frees them. */
char *record_key(const char *session);
char *record_checkpoint_key(const char *session, const json_object *checkpoint);

/* A new object, which is empty if there is no such record. */
json_object *record_read(struct store *store, const char *key, struct store_version *version,
                         struct error *err);

/* The rest is for the session's task. */

/* Makes session->record.checkpoint hold. */
bool record_know(struct work *work, struct error *err);

/* For a session without a sandbox: if its record is newer than what Redis knew, takes it over, and
 * tells Redis of the jobs in its ledger. */
bool record_catch_up(struct work *work, struct error *err);

/* Sets work->has_outcome if a chore's record_catch_up has ended this job after it was taken. */
bool record_check_job(struct work *work, struct error *err);

/* Writes the session as it is. */
bool record_save(struct work *work, struct error *err);

/* The same with another checkpoint, or none. The last one is removed afterwards. */
bool record_save_with(struct work *work, json_object *checkpoint, struct error *err);

/* Removes a checkpoint's object. A failure is logged. */
void record_remove_checkpoint(struct work *work, const json_object *checkpoint);
