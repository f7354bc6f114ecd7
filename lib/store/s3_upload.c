/* Uploads to S3. Parts are read from the spool as they are sent, so their size costs no memory. */
#include <string.h>

#include "lib/obs/log.h"
#include "lib/store/s3.h"
#include "lib/util/xml.h"

#define PART_SIZE (16 * MIB)
#define MAX_PARTS 10000
#define MAX_ETAG 128

struct upload {
    struct s3 *s3;
    const char *key;
    struct spool *spool;
    struct buf query; /* uploadId=ID */
    struct buf parts; /* the XML body of CompleteMultipartUpload */
};

static void upload_free(struct upload *upload)
{
    buf_free(&upload->query);
    buf_free(&upload->parts);
}

static bool begin(struct upload *upload, struct error *err)
{
    AUTO_S3_CALL struct s3_call call = {upload->s3, "POST", upload->key,
                                        "uploads=", .data = bytes_of("")};
    if (!s3_perform(&call, err))
        return false;
    AUTO_FREE char *id = xml_find(buf_bytes(&call.http->body), "UploadId");
    if (!id)
        return error_set(err, ERROR_SYSTEM, "S3 gave the upload of %s no id", upload->key);
    buf_add_text(&upload->query, "uploadId=");
    url_escape(&upload->query, id, "");
    return true;
}

static bool send_part(struct upload *upload, int number, int64_t offset, int64_t len,
                      struct error *err)
{
    struct spool *spool = upload->spool;
    AUTO_FREE char *query = mem_printf("partNumber=%d&%s", number, buf_text(&upload->query));
    AUTO_S3_CALL struct s3_call call = {
        upload->s3, "PUT", upload->key, query, .spool = spool, .offset = offset, .len = len};
    if (!s3_perform(&call, err))
        return false;
    const char *etag = http_header(call.http, "ETag");
    if (!etag || strlen(etag) > MAX_ETAG || strpbrk(etag, "<&"))
        return error_set(err, ERROR_SYSTEM, "S3 gave a part of %s no usable ETag", upload->key);
    buf_printf(&upload->parts, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", number,
               etag);
    if (spool->on_sent)
        spool->on_sent(spool->arg, len);
    return true;
}

static bool send_parts(struct upload *upload, struct error *err)
{
    int64_t size = upload->spool->size;
    int64_t step = MAX(PART_SIZE, size / MAX_PARTS + 1);
    buf_add_text(&upload->parts, "<CompleteMultipartUpload>");
    for (int64_t at = 0; at < size; at += step)
        if (!send_part(upload, (int)(at / step) + 1, at, MIN(step, size - at), err))
            return false;
    buf_add_text(&upload->parts, "</CompleteMultipartUpload>");
    return true;
}

static bool complete_upload(struct upload *upload, struct error *err)
{
    AUTO_S3_CALL struct s3_call call = {upload->s3, "POST", upload->key, buf_text(&upload->query),
                                        .data = buf_bytes(&upload->parts)};
    if (s3_perform(&call, err))
        return true;
    /* If an attempt worked but its response was lost, the upload is gone and the object exists. */
    struct error ignored;
    AUTO_S3_CALL struct s3_call head = {upload->s3, "HEAD", upload->key};
    return err->code == ERROR_NOT_FOUND && s3_perform(&head, &ignored) &&
           http_length(head.http) == upload->spool->size;
}

static void abort_upload(struct upload *upload)
{
    struct error err;
    AUTO_S3_CALL struct s3_call call = {upload->s3, "DELETE", upload->key,
                                        buf_text(&upload->query)};
    if (!s3_perform(&call, &err) && err.code != ERROR_NOT_FOUND)
        log_warning("the parts of a failed upload stay in the bucket: %s", err.message);
}

bool s3_upload(struct s3 *s3, const char *key, struct spool *spool, struct error *err)
{
    if (spool->size <= PART_SIZE) {
        AUTO_S3_CALL struct s3_call call = {s3, "PUT", key, .spool = spool, .len = spool->size};
        return s3_perform(&call, err);
    }
    CLEANUP(upload_free) struct upload upload = {s3, key, spool};
    if (!begin(&upload, err))
        return false;
    if (send_parts(&upload, err) && complete_upload(&upload, err))
        return true;
    abort_upload(&upload);
    return false;
}
