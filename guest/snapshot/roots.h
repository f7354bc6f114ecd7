/* The directories that are saved, and what their file systems can be trusted with. */
#pragma once

#include "lib/util/mem.h"

#define ROOT_COUNT 2

struct root {
    const char *name; /* in "/" */
    uint32_t mode;    /* that the worker is told */

    uint64_t device;
    bool is_mount;          /* so its files have no names outside it */
    bool has_mapping_times; /* the first write through a mapping sets a file's times */
    bool has_leases;        /* a read lease is refused while a file is mapped for writing */

    bool may_have_missed_link; /* a hard link may have come and gone unseen */
    bool may_hide_changes;     /* that only a walk can find */

    /* Of overlay.h. */
    uint64_t lower_inode_bits;
    bool has_unloaded_links;
    uint64_t hidden_round; /* the latest that has loaded the hidden names */

    struct entry *entry;
    size_t entries;
    size_t directories;
    size_t walked_directories; /* in this round */
};

extern struct root roots[ROOT_COUNT];

#define ROOTS_EACH(root) for (struct root *root = roots; root < roots + ROOT_COUNT; root++)

/* Learns about the file system of each root that exists. `upper` is the upper layer if they
 * are an overlay that the backend has made, and otherwise -1. */
void roots_examine(int upper);
