/* Turns inotify's events into marks in the index. A directory that has no watch is listed in every
 * round instead. Only the snapshot thread calls this. */
#pragma once

#include "guest/snapshot/index.h"

/* `fd` is an instance that is the guest's alone, or -1 to take one of the user's when it pays. */
void watch_init(int fd);
int watch_fd(void); /* or -1 */

/* Tells it about work that a watch would have saved, in units of one stat. */
void watch_add_cost(size_t cost);

/* Watches the directory that is open as `fd`, if it can. Call it before listing that. `upper` is
 * its counterpart in the upper layer, which shows what is copied up; or -1. */
void watch_add(struct directory *directory, int fd, int upper);

/* For the index. */
void watch_on_attach(struct directory *directory);
void watch_on_detach(struct directory *directory);
void watch_remove(struct directory *directory);

/* Empties the kernel's queue, so that it does not overflow. It leaves the index alone. */
void watch_read(void);

/* Marks what has had an event. */
void watch_apply(void);

/* The same, and marks every directory that has no watch. */
void watch_begin_round(void);

/* While set, changes of attributes are taken for the guest's own, and dropped. */
void watch_ignore_attributes(bool ignores);

size_t watch_missing_count(void);

/* Whether every directory is watched, and no event has come that has not been applied. */
bool watch_is_quiet(void);
