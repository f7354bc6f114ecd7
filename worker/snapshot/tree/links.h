/* Turns link ids back into hard links. */
#pragma once

#include "worker/snapshot/tree/item.h"
#include "worker/snapshot/tree/memo.h"

/* For an entry with a link_id: appends the path of an earlier name of the same file, or else notes
 * `path` for those that follow. Entries that differ are not one file, whatever a guest has said. */
bool links_find_or_add(struct memo *names, const struct item *entry, const char *path,
                       struct buf *earlier, struct error *err);
