/* Local folders as tar streams. No link is followed. What cannot go along is logged and counted. */
#pragma once

#include "lib/store/blob.h"

struct packing {
    const char *wrapper;                  /* a folder around everything, or "" */
    bool (*leaves_out)(const char *name); /* without a word; may be NULL */
    int64_t most;                         /* bytes of the tar */
    const char *limit;                    /* the setting that `most` comes from */
    int64_t skipped;
};

/* Stores the contents of the open folder `dir` as a blob. */
bool folder_upload(struct shelf shelf, int dir, struct packing *packing, struct digest *id,
                   struct error *err);

/* Unpacks a tar that a sandbox made over what `root` holds. It writes nothing outside `root`, and
 * makes no link that leads out of it. */
bool folder_unpack(struct tar_reader *reader, int root, int64_t *skipped, struct error *err);

/* A file that takes its name only once it is whole, in place of any file or link of that name. */
struct draft {
    int dir;
    int fd;
    char name[32]; /* empty unless there is a file to remove */
};

#define AUTO_DRAFT CLEANUP(draft_close)

bool draft_open(struct draft *draft, int dir, mode_t mode, struct error *err);
bool draft_publish(struct draft *draft, const char *name, struct error *err);
void draft_close(struct draft *draft);
