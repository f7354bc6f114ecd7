/* A scan examines what the index has queued, and adds each difference to both the change stream
 * and the index. It works in *rounds*. One that others may have written during does not always show
 * a single instant, and another must then follow. */
#pragma once

#include "guest/base/writers.h"
#include "guest/snapshot/index.h"
#include "guest/snapshot/open_files.h"
#include "guest/snapshot/output.h"

/* What is known of one round. */
struct round {
    uint64_t number;
    struct writers writers; /* at its start */
    struct open_files open_files;
    int64_t settled_ns; /* a later change to an inode with an earlier time gives it a new stamp */
    int64_t bytes;      /* of the files that it has read */
    struct table relinked; /* the inodes that it has given a new link_id */
    bool saw_recent;       /* something that may have changed since its start */
    bool saw_volatile;     /* a file that could have changed with neither an event nor a time */
};

/* Set the first four, and zero the rest. */
struct scan {
    struct output output;
    int64_t max_bytes; /* or 0 */

    /* After a restore: the files are taken for what the worker has, and most are not read. */
    bool adopts;
    const struct table *restored; /* of struct restored_file, or NULL */

    struct round round;
    struct buf path; /* absolute, of the entry at hand */
    struct buf change_path;
    struct buf window;
    struct buf xattrs;
    int64_t watch_ms; /* when to read events next */
    int64_t paused_us;

    /* Of scan_appended.c. */
    struct appended_file *appended;
    size_t appended_count;

    /* Of scan_access.c. */
    size_t unlocked;
    bool is_holding;
    bool is_pausing;
    int64_t chmod_ns;
};

struct restored_file {
    uint64_t inode;
    struct chunks *chunks;
};

uint64_t restored_file_key(const void *file);

#define AUTO_SCAN CLEANUP(scan_free)

/* What it has not finished when it fails stays queued. */
bool scan_round(struct scan *scan, struct error *err);

/* After a round: true if the index now shows the files at one instant, no earlier than its start.
 */
bool scan_confirm(struct scan *scan);

/* Call it after the pause of a round. False if that was not consistent after all. */
bool scan_check_appended(struct scan *scan);

/* Whether nothing could have written since the round began. */
bool scan_is_alone(const struct scan *scan);

/* Whether the files are as the index has them, and inotify will tell of any change. */
bool scan_is_clean(const struct scan *scan);

/* Whether something is left for another round. */
bool scan_has_queue(void);

bool scan_fail_too_large(const struct scan *scan, struct error *err);

void scan_free(struct scan *scan);
