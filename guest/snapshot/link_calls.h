/* Learns from seccomp which files the jobs make hard links to. inotify names only the link, so a
 * write through one that is gone by the next save could otherwise be found only by a walk. */
#pragma once

#include "lib/util/error.h"

/* Observes the processes that the calling thread starts from now on, if the kernel allows that. */
bool link_calls_start(struct error *err);

/* --- For the snapshot thread --- */

/* These mark the files in the index: all, and those that have been linked since. */
void link_calls_begin_round(void);
void link_calls_mark_new(void);

/* Whether no other file can have been linked. */
bool link_calls_are_known(void);

/* Forgets the calls that had returned when the round began. That round must have been consistent,
 * so that the index has every link that was left. */
void link_calls_forget(void);
