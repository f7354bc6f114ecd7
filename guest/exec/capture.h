/* One output stream of a command: its head and tail in memory, and the whole in a file once there
 * is more than a result is sure to hold. */
#pragma once

#include "guest/base/poller.h"

struct capture {
    const char *name; /* "stdout" or "stderr" */
    size_t limit;
    struct buf kept; /* all of it, or its first half-limit and then at least its last */
    int64_t total;
    char *path;
    int64_t file_most;
    int file;
    bool file_is_cut;
};

void capture_init(struct capture *capture, const char *name, size_t limit, bool may_have_file);
void capture_add(struct capture *capture, struct bytes data);

/* Describes the stream in `reply`, and appends at most `limit` bytes of it to `raw`. */
void capture_finish(struct capture *capture, json_object *reply, struct buf *raw);
