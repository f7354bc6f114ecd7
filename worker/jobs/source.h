/* The bytes that a job brings as `base64`, `blob` or `url`. These block. */
#pragma once

#include "worker/session/job_run.h"

struct job_source {
    int64_t size;
    char *mime; /* if the source gives one */
    char *name; /* likewise */

    struct buf decoded;
    struct blob_reader blob;
    struct spool download;
};

#define AUTO_JOB_SOURCE CLEANUP(job_source_close)

/* Fails with TOO_LARGE past `max` bytes, naming the setting `limit`. */
bool job_source_open(struct job_source *source, struct job_run *job, struct byte_source spec,
                     int64_t max, const char *limit, struct error *err);

/* A blob's damage shows only at its end, as DAMAGED. */
bool job_source_copy(struct job_source *source, struct sink sink, struct error *err);
void job_source_close(struct job_source *source);
