/* Gets from a guest what has changed in its files, and makes a tree of them. */
#pragma once

#include "worker/sandbox/transfer.h"
#include "worker/snapshot/log.h"

/* The caller sets the members up to `arg`, and zeroes the rest. */
struct capture {
    struct context *context;
    struct sandbox *sandbox;
    const struct repo *repo;
    const struct snapshot_log *log; /* the changes are from its head, and for its next entry */
    const char *same_as;            /* a later capture with the same files as the head, or NULL */

    /* Called before anything is stored, and so only if something has changed. The log must have an
     * id afterwards. */
    bool (*on_first_change)(void *arg, struct error *err);
    void *arg;

    struct file_tree tree;
    struct tree_editor *editor; /* NULL if the guest has sent no change */
    char name[CAPTURE_SIZE];
    bool has_writers;
    bool has_root;
    json_object *left_out; /* or NULL */

    /* Private. */
    int64_t change_count;
    bool has_damaged_base;
};

#define AUTO_CAPTURE CLEANUP(capture_free)

/* Blocks. If the guest's changes do not fit the head, or that is damaged, it gets all files. */
bool capture_take(struct capture *capture, struct error *err);
void capture_free(struct capture *capture);

/* Appends a bounded, valid UTF-8 copy of a guest's list of names to an array. */
void capture_copy_names(json_object *to, const json_object *names);
