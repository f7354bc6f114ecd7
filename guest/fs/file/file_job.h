/* What the file operations share. */
#pragma once

#include <stdatomic.h>

#include "proto/guest.h"

/* What an item of a list counts against the room, beside its text. */
#define FILE_ITEM_BYTES 16

struct file_job {
    struct file_request request;
    struct file_answer answer; /* owns its arrays and objects */
    struct buf content;        /* follows the answer */
    size_t room;               /* for the content, or the text of a list */
    char *path, *to, *cursor;  /* what the answer's members of these names point to */
    struct buf users;          /* /etc/passwd, once it is needed */
    struct buf groups;         /* likewise /etc/group */
    int input;
    int output;
    const atomic_bool *stop;
};

typedef bool file_fn(struct file_job *job, struct error *err);

file_fn file_read, file_write, file_edit, file_glob, file_grep;
file_fn file_stat, file_list_tree, file_mkdir, file_move, file_remove, file_watch;

/* file_read, for the directory `dir` at `path`. */
bool file_list(struct file_job *job, int dir, const char *path, struct error *err);

/* False, with CANCELLED, once the job should stop. */
bool file_may_continue(const struct file_job *job, struct error *err);

void file_warn(struct file_job *job, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fails with the code and the message that fit errno. */
bool file_fail(struct error *err, const char *path);
