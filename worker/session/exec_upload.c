/* A blob goes to the guest as a run's input, one block at a time: a pool thread reads it, and the
 * loop sends it as credit allows. END follows only if the digest has matched. */
#include "lib/event/pool.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

struct exec_upload {
    bool is_reading; /* a pool thread owns the other members */
    struct blob_reader blob;
    struct bytes unsent;
    bool is_at_end;
    struct error err;
};

bool exec_upload_is_reading(const struct exec_upload *upload)
{
    return upload->is_reading;
}

static bool open_blob(struct job_run *job, struct blob_reader *blob, struct error *err)
{
    struct blob_dir dir = context_blob_dir(&job->context, BLOB_DIR_BLOBS);
    int64_t max = job->config->attachment_max_bytes;
    return blob_open(blob, dir, job->exec->input_blob, err) &&
           (blob->object->size <= max ||
            error_set(err, ERROR_TOO_LARGE,
                      "the blob is %lld bytes, and attachment_max_bytes allows %lld",
                      (long long)blob->object->size, (long long)max));
}

static void read_block(void *arg)
{
    struct job_run *job = arg;
    struct exec_upload *upload = job->exec->upload;
    struct source source = blob_source(&upload->blob);
    struct error err;
    if ((upload->blob.object || open_blob(job, &upload->blob, &err)) &&
        source.read(source.arg, &upload->unsent, &err)) {
        upload->is_at_end = !upload->unsent.len;
        return;
    }
    upload->err = err;
    if (!error_status(err.code))
        upload->err.code = ERROR_STORE_FAILED;
}

static void on_block_read(void *arg)
{
    struct job_run *job = arg;
    job->exec->upload->is_reading = false;
    watch_after(job->exec->deadline, (int64_t)(job->config->stall_sec * 1000));
    exec_upload_pump(job);
}

static void close_blob(void *upload)
{
    blob_close(&((struct exec_upload *)upload)->blob);
}

static void end_upload(struct job_run *job)
{
    pool_run(job->context.services->pool, close_blob, free, STEAL(job->exec->upload));
}

static void send_end(struct job_run *job)
{
    struct end_totals totals = {.entries = 1, .bytes = job->exec->upload->blob.offset};
    AUTO_JS json_object *message = end_totals_write(&totals);
    call_send_end(&job->exec->call, message);
    end_upload(job);
    exec_on_input_sent(job);
}

void exec_upload_pump(struct job_run *job)
{
    ASSERT_ON_LOOP();
    struct exec *exec = job->exec;
    struct exec_upload *upload = exec->upload;
    if (upload->is_reading)
        return;
    if (!exec->call.channel) {
        end_upload(job);
        exec_pump(job);
    } else if (upload->err.code) {
        exec_abort(job, &upload->err);
    } else if (upload->is_at_end) {
        send_end(job);
    } else {
        upload->unsent = bytes_after(upload->unsent, call_send(&exec->call, upload->unsent));
        upload->is_reading = !upload->unsent.len;
        if (upload->is_reading)
            pool_run(job->context.services->pool, read_block, on_block_read, job);
    }
}

void exec_upload_start(struct job_run *job)
{
    job->exec->upload = mem_alloc(sizeof *job->exec->upload);
    exec_upload_pump(job);
}
