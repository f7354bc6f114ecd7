/* Copies local files and directories to and from the blob store, with a progress line. Directories
 * travel as tar archives. Links are never followed, and skipped entries are logged and counted. */
#pragma once

#include "cli/common/command.h"
#include "lib/store/blob.h"

/* Opens the store, for the caller to clean up, and points `blob_dir` at --tenant's blobs. */
struct store *blobs_open(const struct invocation *call, struct blob_dir *blob_dir,
                         struct error *err);

bool blob_upload(struct blob_dir blob_dir, int fd, struct digest *id, struct error *err);
/* For input of which `head` has already been read. */
bool blob_upload_rest(struct blob_dir blob_dir, struct bytes head, int fd, struct digest *id,
                      struct error *err);
bool blob_download(struct blob_dir blob_dir, const char *id, int fd, struct error *err);

struct pack_options {
    const char *prefix;                    /* the archive's top-level directory, or "" */
    bool (*is_excluded)(const char *name); /* entries to omit silently; may be NULL */
    int64_t max_bytes;                     /* of the archive */
    const char *max_setting;               /* the setting that max_bytes comes from */
    int64_t skipped;                       /* output */
};

/* Stores the contents of the open directory `dir` as a blob. */
bool directory_upload(struct blob_dir blob_dir, int dir, struct pack_options *options,
                      struct digest *id, struct error *err);

/* Extracts an untrusted archive over the contents of `root`. It writes nothing outside `root`, and
 * creates no link that points outside it. */
bool directory_extract(struct tar_reader *reader, int root, int64_t *skipped, struct error *err);

/* A file under a temporary name. Committing renames it over any file or link of the final name. */
struct temp_file {
    int dir;
    int fd;
    char name[32]; /* empty unless there is a file to remove */
};

#define AUTO_TEMP_FILE CLEANUP(temp_file_close)

bool temp_file_open(struct temp_file *temp, int dir, mode_t mode, struct error *err);
bool temp_file_commit(struct temp_file *temp, const char *name, struct error *err);
void temp_file_close(struct temp_file *temp);
