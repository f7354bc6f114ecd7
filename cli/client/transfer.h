/* Moving files into and out of the blob store, with progress. */
#pragma once

#include "cli/common/command.h"
#include "lib/store/blob.h"

/* Opens the store, for the caller to clean up, and names --tenant's blobs in it. */
struct store *blobs_open(const struct invocation *call, struct shelf *shelf, struct error *err);

/* blob_commit, which takes long if the store is remote. */
bool blob_upload_spool(struct shelf shelf, struct spool *spool, struct digest *id,
                       struct error *err);

bool blob_upload(struct shelf shelf, int fd, struct digest *id, struct error *err);
bool blob_download(struct shelf shelf, const char *id, int fd, struct error *err);
