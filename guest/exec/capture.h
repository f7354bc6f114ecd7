/* One output stream of a command. Its head and tail stay in memory. Once there is more than a
 * result is sure to hold, all of it also goes to a spill file in the workspace. */
#pragma once

#include <sys/queue.h>

#include "proto/guest.h"

/* It must not move between capture_init and capture_finish. */
struct capture {
    const char *name; /* "stdout" or "stderr" */
    uid_t user;       /* of the job, who may read the spill file */
    size_t limit;
    struct buf kept; /* everything, or the first limit/2 bytes and at least the last limit/2 */
    int64_t total;
    char *path;               /* of the spill file, or NULL */
    LIST_ENTRY(capture) link; /* among those that have a `path` */
    int64_t file_bytes;
    int64_t max_file_bytes;
    int64_t max_open_bytes; /* of all open spill files together */
    int file;
    bool file_is_truncated;
};

void capture_init(struct capture *capture, const char *name, uid_t user, size_t limit,
                  bool may_spill);
void capture_add(struct capture *capture, struct bytes data);

/* Appends at most `limit` bytes to `raw`, releases the capture and returns new output_sizes. */
json_object *capture_finish(struct capture *capture, struct buf *raw);
