/* The file job, as a shim does it. docs/channel.md has the request and the answer. */
#pragma once

#include <stdatomic.h>

#include "guest/base/poller.h"

/* Writes the answer to `output` as a message of frame.h. A write's content is in `input`. False,
 * with nothing changed or written, if it gave up because `stop` was set. */
bool file_perform(json_object *request, int input, int output, const atomic_bool *stop);

/* What an item of a list counts against the room, beside its text. */
#define FILE_ITEM_BYTES 16

struct file_job {
    json_object *request;
    json_object *answer;
    struct buf content; /* follows the answer */
    size_t room;        /* for the content, or the text of a list */
    int workspace;
    int input;
    const atomic_bool *stop;
};

typedef bool file_fn(struct file_job *job, struct error *err);

file_fn file_read, file_write, file_edit, file_glob, file_grep;

/* file_read, for a folder. */
bool file_list(struct file_job *job, int folder, struct error *err);

/* False, with CANCELLED, once the job should stop. */
bool file_may_continue(const struct file_job *job, struct error *err);

/* Says that the answer stops early, and `by` which limit. */
void file_truncate(struct file_job *job, const char *by);
void file_warn(struct file_job *job, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fails with the code and the words that errno calls for. */
bool file_fail(struct error *err, const char *path);
