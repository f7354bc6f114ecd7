/* What the file calls share. */
#pragma once

#include "gateway/e2b/base/jobs.h"

#define METADATA_XATTR "user.e2b."

typedef void files_handler_fn(struct e2b_call *call);

files_handler_fn files_stat, files_list, files_make_dir, files_move, files_remove;
files_handler_fn files_watch, files_create_watcher, files_get_events, files_remove_watcher;
files_handler_fn files_get, files_post;

/* Admits a call of /files, by its token or its URL's signature, and then hands it to `next`.
 * `operation` is "read" or "write". */
void files_admit(struct e2b_call *call, const char *operation, files_handler_fn *next);

/* A new file job that acts as envd does: from the user's home, and with root's access. The user is
 * the `username` of a call of /files, or else that of the authorization. `path` may be NULL. */
json_object *files_job(const struct e2b_call *call, const char *op, const char *path);

/* As e2b_check, with envd's status for an unknown user. */
bool files_check(struct e2b_call *call, const json_object *result);

/* The most bytes of a file that travel inside a job or a result. */
size_t files_inline_bytes(const struct e2b_call *call);

/* A new EntryInfo, from a file job's entry at `path`. */
json_object *files_entry(const json_object *native, const char *path);

/* Sets the `metadata` of `entry`, if there is any among the extended attributes. */
void files_set_metadata(json_object *entry, const json_object *xattrs);
