/* Keeps the descriptors of watchers between their jobs. guest/fs/file/watcher.h has their use. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

bool watchers_are_needed(const json_object *file_request); /* takes NULL */

/* Returns a socket from which the job receives its watcher, or -1. If the request names no watcher
 * that is still kept, this makes one and puts its id there, or with `consume` fails. */
int watchers_lend(json_object *file_request, struct error *err);

/* Closes those that have ended, or have had no job for long. Cheap enough for each iteration. */
void watchers_sweep(void);
