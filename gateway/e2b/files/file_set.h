/* The files of one upload. They are gathered first, in memory or as blobs, and written only once
 * the whole request has come, so one that is truncated writes nothing. */
#pragma once

#include "gateway/e2b/files/private.h"

struct file_set;

/* Refuses the call and returns NULL if its X-Metadata headers are invalid. `on_ready` gets the call
 * after file_set_is_busy has been true. */
struct file_set *file_set_new(struct e2b_call *call, files_handler_fn *on_ready);
void file_set_free(struct file_set *set);

/* While it is, none of the following may be called. */
bool file_set_is_busy(const struct file_set *set);

/* These return false if they have refused the call. That can also happen while it is busy. */
bool file_set_begin_file(struct file_set *set, const char *path);
bool file_set_add(struct file_set *set, struct bytes data);

void file_set_end_file(struct file_set *set);

/* Writes the files, and finishes the call. */
void file_set_write(struct file_set *set);
