/* The attachment job's put, and purge. All the files of a put go to the guest as one tar. */
#include "lib/util/text.h"
#include "proto/paths.h"
#include "worker/jobs/attachment_file.h"
#include "worker/jobs/attachment_names.h"
#include "worker/jobs/mime.h"
#include "worker/jobs/source.h"

#define MAX_NOTED 50
#define MAX_DAMAGED 16

struct put {
    struct job_run *job;
    const struct attachment_put_job *spec;
    struct sandbox *sandbox;
    char *inbox;
    json_object *damaged; /* the id of each damaged blob, to its error message */

    /* Of one try. */
    json_object *taken; /* the names in the inbox */
    json_object *files;
    json_object *skipped;
};

static void put_free(struct put *put)
{
    free(put->inbox);
    json_object_put(put->damaged);
    json_object_put(put->taken);
    json_object_put(put->files);
    json_object_put(put->skipped);
}

/* Such an error skips the file, and the others are delivered. */
static bool is_error_of_one_file(enum error_code code)
{
    return code == ERROR_INVALID_JOB || code == ERROR_NOT_FOUND || code == ERROR_TOO_LARGE ||
           code == ERROR_URL_NOT_ALLOWED || code == ERROR_FETCH_FAILED;
}

static struct digest digest_of_source(struct job_source *source)
{
    if (source->blob.object)
        return source->blob.id;
    return source->download.path ? spool_digest(&source->download)
                                 : digest_of(buf_bytes(&source->decoded));
}

static bool add_file(struct put *put, struct tar_writer *writer, size_t index, struct error *err)
{
    json_object *item = js_at(put->spec->files, index);
    struct attachment_spec spec = attachment_spec_read(item);
    struct bytes given = spec.name.data ? spec.name : bytes_of("");
    const char *damage = spec.blob ? js_str(put->damaged, spec.blob) : NULL;
    AUTO_JOB_SOURCE struct job_source source = {0};
    if (damage ||
        !job_source_open(&source, put->job, byte_source_read(item),
                         put->job->config->attachment_max_bytes, "attachment_max_bytes", err)) {
        if (!damage && !is_error_of_one_file(err->code))
            return false;
        AUTO_FREE char *shown =
            given.len ? mem_strndup(given.data, utf8_complete_len(given.data, MIN(given.len, 1024)))
                      : mem_printf("files[%zu]", index);
        attachment_skip(put->skipped, shown,
                        damage || err->code == ERROR_INVALID_JOB ? "damaged"
                                                                 : error_name(err->code),
                        damage ? damage : err->message);
        return true;
    }

    const char *claimed = spec.mime ? spec.mime : source.mime;
    AUTO_FREE char *safe =
        attachment_name(given.len || !source.name ? given : bytes_of(source.name), claimed);
    AUTO_FREE char *name = attachment_claim(put->taken, safe);
    struct peek peek = {tar_content(writer), MIME_HEAD};
    bool added =
        tar_add(writer, &(struct tar_entry){TAR_FILE, name, .mode = 0644, .size = source.size},
                err) &&
        job_source_copy(&source, peek_sink(&peek), err);
    if (added)
        json_object_array_add(put->files, attachment_describe(put->inbox, name, source.size,
                                                              digest_of_source(&source).text,
                                                              buf_bytes(&peek.head), claimed));
    else if (err->code == ERROR_DAMAGED && source.blob.object)
        js_set_str(put->damaged, source.blob.id.text, err->message);
    buf_free(&peek.head);
    return added;
}

static bool read_taken_names(struct put *put, struct error *err)
{
    struct inbox_request request = {.turn = put->spec->turn, .run = put->job->name};
    AUTO_JS json_object *reply =
        guest_call(&put->job->context, put->sandbox, GUEST_REQUEST_FROM(inbox, &request), err);
    const json_object *names = inbox_reply_read(reply).names;
    for (size_t i = 0; i < js_len(names); i++)
        js_set_int(put->taken, js_str_at(names, i), 1);
    return reply;
}

static bool try_put(struct put *put, struct error *err)
{
    js_replace(&put->taken, json_object_new_object());
    js_replace(&put->files, json_object_new_array());
    js_replace(&put->skipped, json_object_new_array());
    if (put->spec->append && js_len(put->spec->files) && !read_taken_names(put, err))
        return false;

    session_schedule_expiry(put->job->session);
    struct put_request request = {
        .turn = put->spec->turn, .run = put->job->name, .append = put->spec->append};
    AUTO_TRANSFER struct transfer transfer = {&put->job->context, put->sandbox};
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(transfer_sink(&transfer));
    if (!transfer_open(&transfer, GUEST_REQUEST_FROM(put, &request), err))
        return false;
    for (size_t i = 0; i < js_len(put->spec->files); i++)
        if (!add_file(put, writer, i, err))
            return false;
    struct tar_totals sent;
    return tar_writer_finish(writer, &sent, err) && transfer_finish(&transfer, &sent, err);
}

/* A blob's damage shows only after its bytes were sent, so the tar is resent without it. */
static bool put_files(struct put *put, struct error *err)
{
    for (int tries = 0; tries < MAX_DAMAGED; tries++) {
        bool done = try_put(put, err);
        if (done || err->code != ERROR_DAMAGED)
            return done;
    }
    return error_set(err, ERROR_STORE_FAILED,
                     "%d or more of the blobs are damaged: store them again", MAX_DAMAGED);
}

/* Names are quoted as JSON strings, so that none can pass for a sentence of the note. */
static void add_note(struct put *put, const char *outbox)
{
    AUTO_BUF struct buf note = {0};
    size_t count = js_len(put->files);
    if (count)
        buf_printf(&note, "The user attached %zu file%s, in %s/:\n", count,
                   text_plural((int64_t)count), put->inbox);
    for (size_t i = 0; i < MIN(count, MAX_NOTED); i++) {
        json_object *file = js_at(put->files, i);
        buf_printf(&note, "- %s (%s, %lld bytes)\n", js_text(js_get(file, "path")).data,
                   js_str(file, "mime"), (long long)js_int(file, "size", 0));
    }
    if (count > MAX_NOTED)
        buf_printf(&note, "- and %zu more\n", count - MAX_NOTED);
    if (js_len(put->skipped))
        buf_printf(&note, "%zu of the user's attachments could not be delivered.\n",
                   js_len(put->skipped));
    buf_printf(&note,
               "Files are moved out of the sandbox when they are given to the user, so keep a copy "
               "of any that you need later. To give the user a file, write it to %s/.",
               outbox);
    js_set_bytes(put->job->outcome, "note", buf_bytes(&note));
}

static bool put_attachments(struct job_run *job, struct error *err)
{
    const struct attachment_put_job *spec = &job->spec.as.attachment_put;
    CLEANUP(put_free)
    struct put put = {job,
                      spec,
                      .inbox = path_join(WORKSPACE "/" INBOX_DIR, spec->turn),
                      .damaged = json_object_new_object(),
                      .files = json_object_new_array(),
                      .skipped = json_object_new_array()};
    int64_t max = job->config->attachment_max_files;
    if ((int64_t)js_len(spec->files) > max)
        return error_set(err, ERROR_TOO_LARGE,
                         "field \"files\" has %zu items, and attachment_max_files is %lld: send "
                         "the rest with \"append\"",
                         js_len(spec->files), (long long)max);
    if (!js_len(spec->files) && !session_info(job->session).has_workspace)
        session_defer_turn(job->session, spec->turn);
    else if (!(put.sandbox = session_prepare_sandbox(job->session, err)) || !put_files(&put, err))
        return false;

    AUTO_FREE char *outbox = mem_printf(WORKSPACE "/" OUTBOX_DIR "/%s", spec->turn);
    js_set_bool(job->outcome, "ok", !js_len(put.skipped));
    js_set_str(job->outcome, "inbox", put.inbox);
    js_set_str(job->outcome, "outbox", outbox);
    add_note(&put, outbox);
    js_set(job->outcome, "files", STEAL(put.files));
    js_set(job->outcome, "skipped", STEAL(put.skipped));
    return attachment_store_outcome(job, err);
}

static bool purge(struct job_run *job, struct error *err)
{
    js_set_int(job->outcome, "purged", 0);
    if (!session_info(job->session).has_workspace)
        return true;
    struct purge_request request = {job->spec.as.attachment_purge.older_than_sec};
    struct sandbox *sandbox = session_prepare_sandbox(job->session, err);
    AUTO_JS json_object *reply =
        sandbox ? guest_call(&job->context, sandbox, GUEST_REQUEST_FROM(purge, &request), err)
                : NULL;
    js_set_int(job->outcome, "purged", MAX(purge_reply_read(reply).purged, 0));
    return reply;
}

const struct job_handler attachment_put_handler = {.perform = put_attachments};
const struct job_handler attachment_purge_handler = {.perform = purge};
