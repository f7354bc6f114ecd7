#include "worker/jobs/source.h"

#include "lib/store/fetch.h"
#include "lib/util/base64.h"

static bool download(struct job_source *source, struct work *work, const char *url, int64_t most,
                     const char *limit, struct error *err)
{
    struct fetch fetch = {
        work->worker->config, spool_sink(&source->download), most, limit, work_may_continue, work};
    bool fetched = spool_open(&source->download, work->worker->store->spool_dir, err) &&
                   fetch_url(&fetch, url, err);
    source->size = source->download.size;
    source->mime = fetch.mime;
    source->name = fetch.name;
    return fetched;
}

static bool open_any(struct job_source *source, struct work *work, const json_object *spec,
                     int64_t most, const char *limit, struct error *err)
{
    if (js_get(spec, "base64")) {
        if (!base64_decode_uri(&source->decoded, js_bytes(js_get(spec, "base64")), &source->mime,
                               err))
            return false;
        source->size = (int64_t)source->decoded.len;
        return true;
    }
    if (js_get(spec, "blob")) {
        if (!blob_open(&source->blob, work_shelf(work, SHELF_BLOBS), js_str(spec, "blob"), err))
            return false;
        source->size = source->blob.object->size;
        return true;
    }
    return download(source, work, js_str_or(spec, "url", ""), most, limit, err);
}

bool job_source_open(struct job_source *source, struct work *work, const json_object *spec,
                     int64_t most, const char *limit, struct error *err)
{
    if (!work_may_continue(work, err) || !open_any(source, work, spec, most, limit, err))
        return false;
    return source->size <= most ||
           error_set(err, ERROR_TOO_LARGE, "it is %lld bytes, and %s allows %lld",
                     (long long)source->size, limit, (long long)most);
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
