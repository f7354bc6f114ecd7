#include "worker/jobs/register_source.h"

#include "lib/util/path.h"
#include "worker/jobs/source.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/reconcile.h"
#include "worker/skills/archive.h"

static bool read_folder(struct work *work, struct listing *listing, const char *path, char **folder,
                        struct error *err)
{
    *folder = path_resolve(WORKSPACE, path);
    const char *inside = path_below(*folder, WORKSPACE);
    if (!inside || !*inside)
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"source.path\" must be a folder inside " WORKSPACE ", but is %s",
                         *folder);
    if (work->session->workspace == WORKSPACE_NONE)
        return error_set(
            err, ERROR_NOT_FOUND,
            "this session has run nothing yet, so it has no folder %s: write the skill "
            "first, or send it as \"contents\" or an archive",
            *folder);

    AUTO_JS json_object *request = request_new("pack");
    js_set_str(request, "path", inside);
    AUTO_TRANSFER struct transfer transfer = {0};
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new(transfer_source(&transfer));
    return converge_sandbox(work, err) &&
           transfer_open(&transfer, work, request, bytes_of(""), err) &&
           listing_add_archive(listing, reader, err) &&
           transfer_finish_reading(&transfer, reader, err);
}

static bool read_contents(struct listing *listing, json_object *contents, struct error *err)
{
    JS_EACH (file, contents)
        if (!listing_add_text(listing, file.key, js_bytes(file.value), err))
            return false;
    return true;
}

static bool read_archive(struct work *work, struct listing *listing, json_object *spec,
                         struct error *err)
{
    /* An archive is a little larger than what it holds if it is not compressed. */
    const struct config *config = work->worker->config;
    int64_t most = config->skill_max_bytes + 4 * KIB * config->skill_max_files;
    AUTO_JOB_SOURCE struct job_source source = {0};
    AUTO_SPOOL struct spool file = {0};
    if (job_source_open(&source, work, spec, most, "skill_max_bytes", err) &&
        spool_open(&file, work->worker->store->spool_dir, err) &&
        job_source_copy(&source, spool_sink(&file), err))
        return archive_file_list(listing, file.fd, err);
    if (err->code == ERROR_DAMAGED)
        err->code = ERROR_INVALID_SKILL;
    return error_prefix(err, "field \"source\"");
}

bool register_read_source(struct work *work, struct listing *listing, char **folder,
                          struct error *err)
{
    json_object *source = js_get(work->job, "source");
    bool read =
        spool_open(&listing->spool, work->worker->store->spool_dir, err) &&
        (js_get(source, "path") ? read_folder(work, listing, js_str(source, "path"), folder, err)
         : js_get(source, "contents") ? read_contents(listing, js_get(source, "contents"), err)
                                      : read_archive(work, listing, source, err));
    if (read)
        listing_sort(listing);
    return read;
}
