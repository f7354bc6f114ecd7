/* Chooses the files of the host's /etc that a sandbox may see. Only what every user of the host can
 * read is considered, and nothing with a private key. system_etc.txt then gives a path its rule:
 *
 *     never      withheld, with all below it
 *     public     shown
 *     packaged   shown if it is as a package installed it
 *     needed     the same, and otherwise shown without its lines that look like credentials
 *     (no rule)  shown if it is as a package installed it, and has no such line
 *
 * A link is shown if it leads into /usr, or to something that is shown. */
#pragma once

#include <sys/types.h>

#include "lib/util/buf.h"
#include "lib/util/error.h"

struct etc_entry {
    const char *path;     /* relative to /etc */
    mode_t mode;          /* with S_IFREG or S_IFLNK */
    struct bytes content; /* or the link's target */
};

typedef bool etc_entry_fn(void *arg, const struct etc_entry *entry, struct error *err);

/* Visits each entry that may be shown, until `visit` fails. */
bool system_etc_each(etc_entry_fn *visit, void *arg, struct error *err);
