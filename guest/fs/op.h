/* The operations that errands perform. docs/channel.md lists their requests and replies. */
#pragma once

#include "guest/base/poller.h"
#include "lib/fs/tree.h"

struct op {
    json_object *request;
    json_object *reply;
    int workspace;
    int input;
    int output;
    int control;
    int notes; /* a file in memory, in which one errand leaves a list for the next */
};

/* Runs the operation that the request names, and writes its reply. */
void op_perform(struct op *op);

typedef bool op_fn(struct op *op, struct error *err);

op_fn op_inspect, op_stage, op_unstage, op_pack, op_adopt; /* op_skill.c */
op_fn op_inbox, op_put, op_purge;                          /* op_turn.c */
op_fn op_collect, op_settle;                               /* op_collect.c */
op_fn op_halt, op_save;                                    /* op_save.c */
op_fn op_restore;                                          /* op_restore.c */
op_fn op_modified;                                         /* activity.c */
op_fn op_expire;                                           /* attachments.c */

/* Trees are made and destroyed here, on the workspace's file system, and then renamed. Whatever is
 * left in it is removed when the operation ends. */
#define TMP_DIR OWN_DIR "/tmp"
#define TMP_TREE TMP_DIR "/tree"

typedef bool unpack_fn(void *arg, struct tar_reader *reader, struct error *err);

/* Has `unpack` read the worker's tar stream, and checks that it was whole. */
bool op_read_tar(struct op *op, unpack_fn *unpack, void *arg, struct error *err);

/* Unpacks the worker's tar stream as TMP_TREE, and returns that folder once it is known whole. */
int op_receive(struct op *op, int64_t mtime, struct error *err);

/* Takes a file or tree out of sight at once. A missing one counts as discarded. */
bool op_discard(struct op *op, int dir, const char *name, struct error *err);

/* Ends the operation's tar stream, and puts its totals in the reply. */
bool op_end_tar(struct op *op, struct tar_writer *writer, struct error *err);

/* Walks `root` and sends what `visit` packs into *writer as the operation's tar stream. */
bool op_send(struct op *op, int root, struct tar_writer **writer, tree_fn *visit, void *arg,
             struct error *err);

bool op_store_list(struct op *op, struct bytes notes, struct error *err);
bool op_load_list(struct op *op, struct buf *notes, struct error *err);
