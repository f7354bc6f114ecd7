/* Reads the checkpoint of a session record of format 1: all of /workspace as one tar.zst, which a
 * JSON object with the fields of `struct checkpoint` describes. These block. */
#pragma once

#include "worker/sandbox/context.h"
#include "worker/snapshot/record.h"
#include "worker/snapshot/tree/tree_editor.h"

/* Gives the editor its files. A missing or corrupt one is STORE_FAILED. */
bool checkpoint_import(struct context *context, const json_object *checkpoint,
                       struct tree_editor *editor, struct error *err);

/* Removes its object. A failure is logged. */
void checkpoint_remove(struct context *context, const json_object *checkpoint);
