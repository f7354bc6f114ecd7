/* The attachment job's put, and purge. All the files of a put go to the guest as one tar. */
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/jobs/attachment_file.h"
#include "worker/jobs/attachment_names.h"
#include "worker/jobs/mime.h"
#include "worker/jobs/source.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/attachment_expiry.h"
#include "worker/session/reconcile.h"

#define MAX_EARLY_TURNS 64
#define MAX_NOTED 50
#define MAX_DAMAGED 16

struct put {
    struct work *work;
    const char *turn;
    bool append;
    json_object *specs;
    char *inbox;
    json_object *damaged; /* the ids of blobs that proved so, each with its message */

    /* Of one try. */
    json_object *taken;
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

/* What is wrong with one file does not keep the others out. */
static bool is_fault_of_file(enum error_code code)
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
    json_object *spec = js_at(put->specs, index);
    struct bytes given = js_bytes(js_get(spec, "name"));
    const char *damage = js_str(put->damaged, js_str_or(spec, "blob", ""));
    AUTO_JOB_SOURCE struct job_source source = {0};
    if (damage ||
        !job_source_open(&source, put->work, spec, put->work->worker->config->attachment_max_bytes,
                         "attachment_max_bytes", err)) {
        if (!damage && !is_fault_of_file(err->code))
            return false;
        AUTO_FREE char *shown =
            given.len ? mem_strndup(given.data, utf8_whole(given.data, MIN(given.len, 1024)))
                      : mem_printf("files[%zu]", index);
        attachment_skip(put->skipped, shown,
                        damage || err->code == ERROR_INVALID_JOB ? "damaged"
                                                                 : error_name(err->code),
                        damage ? damage : err->message);
        return true;
    }

    const char *claimed = js_str_or(spec, "mime", source.mime);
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
    AUTO_JS json_object *request = request_new("inbox");
    js_set_str(request, "turn", put->turn);
    js_set_str(request, "run", put->work->name);
    AUTO_JS json_object *reply = guest_ask(put->work, request, err);
    for (size_t i = 0; i < js_len(js_get(reply, "names")); i++)
        js_set_int(put->taken, js_str_at(js_get(reply, "names"), i), 1);
    return reply;
}

static void renew(json_object **value, json_object *fresh)
{
    json_object_put(*value);
    *value = fresh;
}

static bool try_put(struct put *put, struct error *err)
{
    renew(&put->taken, json_object_new_object());
    renew(&put->files, json_object_new_array());
    renew(&put->skipped, json_object_new_array());
    if (put->append && js_len(put->specs) && !read_taken_names(put, err))
        return false;

    expiry_schedule_after_put(put->work->session);
    AUTO_JS json_object *request = request_new("put");
    js_set_str(request, "turn", put->turn);
    js_set_str(request, "run", put->work->name);
    js_set_bool(request, "append", put->append);
    AUTO_TRANSFER struct transfer transfer = {0};
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(transfer_sink(&transfer));
    if (!transfer_open(&transfer, put->work, request, bytes_of(""), err))
        return false;
    for (size_t i = 0; i < js_len(put->specs); i++)
        if (!add_file(put, writer, i, err))
            return false;
    struct tar_totals sent;
    return tar_writer_finish(writer, &sent, err) && transfer_finish(&transfer, &sent, err);
}

/* A blob's damage shows only after its bytes have gone, so the tar is then sent again without it.
 */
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

bool put_empty_turn(struct work *work, const char *turn, struct error *err)
{
    CLEANUP(put_free) struct put put = {work, turn, .append = true};
    return try_put(&put, err);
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
    buf_printf(&note, "To give the user a file, write it to %s/.", outbox);
    js_set_bytes(put->work->outcome, "note", buf_bytes(&note));
}

/* A turn with no files needs no sandbox yet. Its folders are made with the session's first. */
static void postpone(struct put *put)
{
    struct session *session = put->work->session;
    if (js_len(session->turns) >= MAX_EARLY_TURNS)
        json_object_array_del_idx(session->turns, 0, 1);
    if (!js_contains(session->turns, put->turn))
        js_push_str(session->turns, put->turn);
    converge_note_change(session);
    put->files = json_object_new_array();
    put->skipped = json_object_new_array();
}

bool job_put(struct work *work, struct error *err)
{
    const char *turn = js_str(work->job, "turn");
    CLEANUP(put_free)
    struct put put = {work,
                      turn,
                      js_bool(work->job, "append"),
                      js_get(work->job, "files"),
                      mem_printf(WORKSPACE "/" INBOX_DIR "/%s", turn),
                      json_object_new_object()};
    int64_t most = work->worker->config->attachment_max_files;
    if ((int64_t)js_len(put.specs) > most)
        return error_set(err, ERROR_TOO_LARGE,
                         "field \"files\" has %zu items, and attachment_max_files is %lld: send "
                         "the rest with \"append\"",
                         js_len(put.specs), (long long)most);
    if (!js_len(put.specs) && work->session->workspace == WORKSPACE_NONE)
        postpone(&put);
    else if (!converge_sandbox(work, err) || !put_files(&put, err))
        return false;

    AUTO_FREE char *outbox = mem_printf(WORKSPACE "/" OUTBOX_DIR "/%s", turn);
    js_set_bool(work->outcome, "ok", !js_len(put.skipped));
    js_set_str(work->outcome, "inbox", put.inbox);
    js_set_str(work->outcome, "outbox", outbox);
    add_note(&put, outbox);
    js_set(work->outcome, "files", STEAL(put.files));
    js_set(work->outcome, "skipped", STEAL(put.skipped));
    return work_spare_outcome(work, err);
}

bool job_purge(struct work *work, struct error *err)
{
    AUTO_JS json_object *request = request_new("purge");
    js_copy_member(request, work->job, "older_than_sec");
    AUTO_JS json_object *reply = NULL;
    if (work->session->workspace != WORKSPACE_NONE &&
        (!converge_sandbox(work, err) || !(reply = guest_ask(work, request, err))))
        return false;
    js_set_int(work->outcome, "purged", MAX(js_int(reply, "purged", 0), 0));
    return true;
}
