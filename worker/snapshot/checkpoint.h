/* Checkpoints: a workspace as a tar.zst in the blob store. A checkpoint is described by a JSON
 * object with the fields of `struct checkpoint`. Every call blocks. */
#pragma once

#include "worker/sandbox/transfer.h"
#include "worker/snapshot/record.h"

#define MAX_LISTED_NAMES 32

struct checkpoint_options {
    const json_object *previous; /* or NULL; it is reused if the workspace has not changed */
    json_object *staged;         /* the names of the skills in the workspace */
    bool checks_quota;           /* fail if it outgrows `previous` and the tenant's quota */
};

/* Uploads the workspace, and returns a new description. Sets *has_processes if any were alive, and
 * so may change the workspace again. */
json_object *checkpoint_upload(struct context *context, struct sandbox *sandbox,
                               struct checkpoint_options options, bool *has_processes,
                               struct error *err);

/* Unpacks it in a new sandbox. Adds to the array `warnings` what differs from the saved workspace.
 */
bool checkpoint_restore(struct context *context, struct sandbox *sandbox,
                        const json_object *checkpoint, json_object *warnings, struct error *err);

/* Removes its object. A failure is logged. */
void checkpoint_remove(struct context *context, const json_object *checkpoint);

/* Whether two descriptions, either of which may be NULL, name the same object. */
bool checkpoint_is_same(const json_object *a, const json_object *b);

/* Appends a bounded, valid UTF-8 copy of a guest's list of names to the array `key` of `to`. */
void checkpoint_copy_names(json_object *to, const char *key, const json_object *names);
