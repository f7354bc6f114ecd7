/* The files that jobs' processes have open for writing, as /proc shows them. Those can change with
 * no event and no new time: the kernel sets the times when a page of a shared mapping is first
 * dirtied and when a write begins, and not for what follows. */
#pragma once

#include "guest/snapshot/table.h"

enum file_use {
    USE_OPEN = 1,
    USE_MAPPABLE = 2, /* it is open for reading too */
    USE_BUSY = 4,     /* by a process that may be in the middle of a write */
    USE_MAPPED = 8,
};

struct open_file {
    uint64_t inode; /* of status_inode */
    uint64_t stamp; /* 0 if it is only mapped */
    unsigned uses;
};

/* Zero-initialise it. */
struct open_files {
    struct table files;
    bool has_processes;
    bool is_incomplete; /* a process could not be inspected */
};

#define AUTO_OPEN_FILES CLEANUP(open_files_free)

void open_files_scan(struct open_files *files);
struct open_file *open_files_add(struct open_files *files, uint64_t inode, unsigned uses);
unsigned open_files_uses(const struct open_files *files, uint64_t inode);
void open_files_free(struct open_files *files);
