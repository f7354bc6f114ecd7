#include "worker/jobs/attachment_file.h"

#include "lib/util/digest.h"
#include "worker/jobs/mime.h"

static bool write_peeking(void *arg, struct bytes data, struct error *err)
{
    struct peek *peek = arg;
    buf_add(&peek->head, data.data, MIN(data.len, peek->max - peek->head.len));
    return peek->next.write(peek->next.arg, data, err);
}

struct sink peek_sink(struct peek *peek)
{
    return (struct sink){write_peeking, peek};
}

json_object *attachment_describe(const char *dir, const char *name, int64_t size,
                                 const char *digest, struct bytes head, const char *claimed)
{
    AUTO_FREE char *mime =
        mime_detect(name, (struct bytes){head.data, MIN(head.len, MIME_HEAD)}, claimed);
    json_object *file = json_object_new_object();
    js_set_str(file, "name", name);
    js_setf(file, "path", "%s/%s", dir, name);
    js_set_str(file, "media", mime_media(mime));
    js_set_str(file, "mime", mime);
    js_set_int(file, "size", size);
    js_set_str(file, "sha256", digest_hex(digest));
    return file;
}

void attachment_skip(json_object *skipped, const char *name, const char *code, const char *reason)
{
    json_object *entry = js_push_object(skipped);
    js_set_str(entry, "name", name);
    js_set_str(entry, "code", code);
    js_set_str(entry, "reason", reason);
}

bool attachment_store_outcome(struct job_run *job, struct error *err)
{
    if (js_text(job->outcome).len <= MIN(8 * KIB, job_result_room(job) / 2))
        return true;
    AUTO_BUF struct buf text = {0};
    struct digest id;
    utf8_scrub(&text, js_text(job->outcome));
    if (!blob_put(context_blob_dir(&job->context, BLOB_DIR_BLOBS), buf_bytes(&text), &id, err))
        return false;
    js_set_str(job->outcome, "result_blob", id.text);
    return true;
}
