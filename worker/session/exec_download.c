/* A run's standard output becomes a blob. A pool thread writes it to a spool, and the guest gets
 * credit only for what has been written. */
#include "lib/event/pool.h"
#include "lib/util/clock.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"
#include "worker/snapshot/quota.h"

struct exec_download {
    struct pool *pool;
    struct buf received;
    int64_t total;

    bool is_writing; /* a pool thread owns the members below */
    struct buf block;
    struct spool spool;
    struct digest id;
    struct error err;
};

bool exec_download_is_writing(const struct exec_download *download)
{
    return download->is_writing;
}

void exec_download_start(struct job_run *job)
{
    job->exec->download = mem_alloc(sizeof *job->exec->download);
    job->exec->download->pool = job->context.services->pool;
}

static void remove_spool(void *download)
{
    spool_free(&((struct exec_download *)download)->spool);
}

void exec_download_free(struct exec_download *download)
{
    if (!download)
        return;
    assert(!download->is_writing);
    buf_free(&download->received);
    buf_free(&download->block);
    if (download->spool.path)
        pool_run(download->pool, remove_spool, free, download);
    else
        free(download);
}

static bool spool_block(struct job_run *job, struct error *err)
{
    struct exec_download *download = job->exec->download;
    struct blob_dir dir = context_blob_dir(&job->context, BLOB_DIR_BLOBS);
    return (download->spool.path || blob_begin(dir, &download->spool, err)) &&
           spool_write(&download->spool, buf_bytes(&download->block), err);
}

static void write_block(void *arg)
{
    struct job_run *job = arg;
    struct error err;
    if (!spool_block(job, &err))
        job->exec->download->err = err;
}

static void on_block_written(void *arg)
{
    struct job_run *job = arg;
    struct exec_download *download = job->exec->download;
    download->is_writing = false;
    call_grant(&job->exec->call, download->block.len);
    buf_truncate(&download->block, 0);
    if (download->err.code)
        exec_abort(job, &download->err);
    else
        exec_download_pump(job);
}

void exec_download_pump(struct job_run *job)
{
    ASSERT_ON_LOOP();
    struct exec_download *download = job->exec->download;
    if (download->is_writing)
        return;
    if (download->received.len && !job->err.code) {
        struct buf empty = download->block;
        download->block = download->received;
        download->received = empty;
        download->is_writing = true;
        pool_run(download->pool, write_block, on_block_written, job);
    } else if (!job->exec->call.channel) {
        exec_on_drained(job);
    }
}

void exec_download_add(struct job_run *job, enum frame_type type, struct bytes data)
{
    struct exec_download *download = job->exec->download;
    struct error err;
    if (type != FRAME_DATA) /* the reply has it too, and it is too short to need more credit */
        return;
    download->total += (int64_t)data.len;
    if (download->total > job->config->attachment_max_bytes) {
        error_set(&err, ERROR_TOO_LARGE, "the file is larger than attachment_max_bytes allows");
        exec_abort(job, &err);
        return;
    }
    buf_add(&download->received, data.data, data.len);
    exec_download_pump(job);
}

static void commit(void *arg)
{
    struct job_run *job = arg;
    LOG_ABOUT(job->context.subject);
    struct exec_download *download = job->exec->download;
    struct blob_dir dir = context_blob_dir(&job->context, BLOB_DIR_BLOBS);
    struct error err;
    if (!spool_block(job, &err) || /* an empty output has no spool yet */
        !quota_commit(&job->context, dir, &download->spool, &download->id, &err))
        download->err = err;
    spool_free(&download->spool);
    download->spool = (struct spool){0};
}

static void on_committed(void *arg)
{
    struct job_run *job = arg;
    struct exec_download *download = job->exec->download;
    download->is_writing = false;
    job->err = download->err;
    if (!job->err.code) {
        char expires_at[TIMESTAMP_SIZE];
        int64_t retain_ms = (int64_t)job->config->attachment_retain_sec * 1000;
        js_set_str(job->outcome, "blob", download->id.text);
        js_set_str(job->outcome, "expires_at",
                   timestamp_format(expires_at, clock_wall_ms() + retain_ms));
    }
    session_finish_job(job);
}

/* A cancel ends the stream, even of a run that has ended well. */
static bool is_complete(const struct job_run *job, struct error *err)
{
    const struct exec *exec = job->exec;
    int64_t sent = output_sizes_read(exec_reply_read(exec->reply).stdout).total;
    return context_may_continue(&job->context, err) &&
           ((exec->download && exec->download->total == sent) ||
            error_set(err, ERROR_SANDBOX_FAILED, "a part of the file did not leave the sandbox"));
}

void exec_download_finish(struct job_run *job)
{
    if (job->err.code || !is_complete(job, &job->err)) {
        session_finish_job(job);
        return;
    }
    job->exec->download->is_writing = true;
    pool_run(job->context.services->pool, commit, on_committed, job);
}
