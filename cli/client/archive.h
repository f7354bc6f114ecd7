/* Local folders as tar streams. No link is followed. What cannot go along is logged and counted. */
#pragma once

#include "lib/store/blob.h"

struct pack_options {
    const char *wrapper;                   /* a folder around everything, or "" */
    bool (*is_excluded)(const char *name); /* without a word; may be NULL */
    int64_t most;                          /* bytes of the tar */
    const char *limit;                     /* the setting that `most` comes from */
    int64_t skipped;
};

/* Stores the contents of the open folder `dir` as a blob. */
bool archive_upload_dir(struct shelf shelf, int dir, struct pack_options *packing,
                        struct digest *id, struct error *err);

/* Unpacks a tar that a sandbox made over what `root` holds. It writes nothing outside `root`, and
 * makes no link that leads out of it. */
bool archive_unpack_dir(struct tar_reader *reader, int root, int64_t *skipped, struct error *err);

/* A file that takes its name only once it is whole, in place of any file or link of that name. */
struct temp_file {
    int dir;
    int fd;
    char name[32]; /* empty unless there is a file to remove */
};

#define AUTO_TEMP_FILE CLEANUP(temp_file_close)

bool temp_file_open(struct temp_file *temp, int dir, mode_t mode, struct error *err);
bool temp_file_commit(struct temp_file *temp, const char *name, struct error *err);
void temp_file_close(struct temp_file *temp);
