/* A tenant's quota of stored bytes. These block, and do nothing for a tenant without a quota. */
#pragma once

#include "worker/sandbox/context.h"

/* QUOTA_EXCEEDED unless the tenant is within its quota with `more` bytes. Before it refuses, it
 * collects the tenant's garbage, and expires its oldest history if that makes room. */
bool quota_allows(struct context *context, int64_t more, struct error *err);

/* The same before the bytes have been read, when some of them may prove to be stored already. */
bool quota_may_allow(struct context *context, int64_t upper_bound, struct error *err);

/* Counts bytes that were stored, or if negative, removed. */
void quota_count(struct context *context, int64_t bytes);

/* Call it after a close, a purge or a name's removal, so that the next job that lacks room collects
 * at once. */
void quota_note_garbage(struct context *context);

/* Like blob_commit and blob_put. A blob that the tenant has already takes no room. */
bool quota_commit(struct context *context, struct blob_dir blob_dir, struct spool *spool,
                  struct digest *id, struct error *err);
bool quota_put(struct context *context, struct blob_dir blob_dir, struct bytes data,
               struct digest *id, struct error *err);
