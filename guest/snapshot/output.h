/* The change stream of a save. Changes are tentative until they are kept, so that a file can be
 * read once and then turn out to be unchanged. During a pause they are set aside. */
#pragma once

#include "guest/snapshot/exchange.h"
#include "guest/snapshot/roots.h"
#include "guest/snapshot/spill.h"
#include "proto/changes.h"

/* For long work to call often. */
struct progress {
    bool (*may_continue)(void *arg, struct error *err);
    void *arg;
};

/* Set `exchange`, and zero the rest. */
struct output {
    struct exchange *exchange;
    bool discards;      /* nothing is sent */
    struct spill spill; /* what comes before `pending` */
    struct buf pending;
    size_t kept;         /* of those two */
    int64_t total_bytes; /* of the changes that were kept */
    bool has_written;
    int64_t progress_ms;   /* when the worker is next due to hear something */
    unsigned opened_roots; /* a bit for each whose own CHANGE_DIRECTORY has been added */
    unsigned kept_roots;
};

/* `root` is the one that the change is below, or NULL if that need not exist. */
void output_add(struct output *output, const struct root *root, const struct change *change);

size_t output_tentative_bytes(const struct output *output);
bool output_keep(struct output *output, struct error *err);
void output_drop(struct output *output);

/* Call it often. It sends what is due, and fails if the request is cancelled. In a pause it fails
 * with TIMED_OUT if that has taken too long, or too much space. */
bool output_continue(struct output *output, struct error *err);

/* Ends the stream, unless it is empty. */
bool output_finish(struct output *output, struct error *err);
void output_free(struct output *output);
