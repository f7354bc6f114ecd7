/* What the fs helper's operations share. docs/channel.md lists their requests and replies. */
#pragma once

#include "lib/fs/tree.h"
#include "proto/guest.h"
#include "proto/paths.h"

struct op {
    json_object *request;
    int workspace;
    int input;   /* the tar stream from the worker */
    int output;  /* the tar stream to the worker */
    int control; /* END comes in, and the reply goes out */
    int list;    /* a file in memory, in which one operation leaves a manifest for a later one */
    int64_t retain_sec;     /* of attachments */
    json_object *processes; /* for a halt: the names of those that the guest has killed */
};

/* Returns a new reply, or NULL on failure. */
typedef json_object *op_fn(struct op *op, struct error *err);

op_fn op_inspect, op_stage, op_unstage, op_pack, op_adopt; /* op_skill.c */
op_fn op_inbox, op_put, op_purge;                          /* op_turn.c */
op_fn op_collect, op_settle;                               /* op_collect.c */
op_fn op_modified, op_halt;                                /* op_idle.c */
op_fn op_clear_output;                                     /* op_output.c */
op_fn op_expire;                                           /* attachments.c */

/* Trees are built and removed here, on the workspace's file system, so that a rename publishes or
 * hides them atomically. Whatever is left in it is removed when the operation ends. */
#define TMP_DIR OWN_DIR "/tmp"
#define TMP_TREE TMP_DIR "/tree"

typedef bool unpack_fn(void *arg, struct tar_reader *reader, struct error *err);

/* Has `unpack` read the worker's tar stream, and checks it against the totals of END. */
bool op_read_tar(struct op *op, unpack_fn *unpack, void *arg, struct error *err);

/* Unpacks the worker's tar stream as TMP_TREE, and returns that directory once it is complete. */
int op_receive(struct op *op, int64_t mtime, struct error *err);

/* Removes a file or tree atomically where it can. A missing one counts as removed. */
bool op_discard(struct op *op, int dir, const char *name, struct error *err);

bool op_store_list(struct op *op, struct bytes manifest, struct error *err);
bool op_load_list(struct op *op, struct buf *manifest, struct error *err);
