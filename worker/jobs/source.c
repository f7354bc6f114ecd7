#include "worker/jobs/source.h"

#include "lib/store/fetch.h"
#include "lib/util/base64.h"

static bool download(struct job_source *source, struct job_run *job, const char *url, int64_t max,
                     const char *limit, struct error *err)
{
    struct fetch fetch = {job->config, spool_sink(&source->download), max,
                          limit,       context_may_continue,          &job->context};
    bool fetched = spool_open(&source->download, job->context.services->store->spool_dir, err) &&
                   fetch_url(&fetch, url, err);
    source->size = source->download.size;
    source->mime = fetch.mime;
    source->name = fetch.name;
    return fetched;
}

static bool open_any(struct job_source *source, struct job_run *job, struct byte_source spec,
                     int64_t max, const char *limit, struct error *err)
{
    if (spec.base64.data) {
        if (!base64_decode_uri(&source->decoded, spec.base64, &source->mime, err))
            return false;
        source->size = (int64_t)source->decoded.len;
        return true;
    }
    if (spec.blob) {
        if (!blob_open(&source->blob, context_blob_dir(&job->context, BLOB_DIR_BLOBS), spec.blob,
                       err))
            return false;
        source->size = source->blob.object->size;
        return true;
    }
    return download(source, job, spec.url, max, limit, err);
}

bool job_source_open(struct job_source *source, struct job_run *job, struct byte_source spec,
                     int64_t max, const char *limit, struct error *err)
{
    if (!context_may_continue(&job->context, err) || !open_any(source, job, spec, max, limit, err))
        return false;
    return source->size <= max ||
           error_set(err, ERROR_TOO_LARGE, "it is %lld bytes, and %s allows %lld",
                     (long long)source->size, limit, (long long)max);
}

bool job_source_copy(struct job_source *source, struct sink sink, struct error *err)
{
    if (source->blob.object)
        return blob_copy(&source->blob, sink, err);
    if (source->download.path)
        return spool_copy(&source->download, 0, source->size, sink, err);
    return !source->size || sink.write(sink.arg, buf_bytes(&source->decoded), err);
}

void job_source_close(struct job_source *source)
{
    free(source->mime);
    free(source->name);
    buf_free(&source->decoded);
    blob_close(&source->blob);
    spool_free(&source->download);
}
