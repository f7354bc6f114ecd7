#include "worker/jobs/register_source.h"

#include "lib/util/path.h"
#include "worker/jobs/source.h"
#include "worker/skills/archive.h"

static bool read_directory(struct job_run *job, struct listing *listing, const char *path,
                           char **dir, struct error *err)
{
    *dir = path_resolve(WORKSPACE, path);
    const char *inside = path_below(*dir, WORKSPACE);
    if (!inside || !*inside)
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"source.path\" must be a folder inside " WORKSPACE ", but is %s",
                         *dir);
    if (!session_info(job->session).has_workspace)
        return error_set(
            err, ERROR_NOT_FOUND,
            "this session has run nothing yet, so it has no folder %s: write the skill "
            "first, or send it as \"contents\" or an archive",
            *dir);

    AUTO_TRANSFER struct transfer transfer = {&job->context,
                                              session_prepare_sandbox(job->session, err)};
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new(transfer_source(&transfer));
    return transfer.sandbox && transfer_open(&transfer, GUEST_REQUEST(pack, .path = inside), err) &&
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

static bool read_archive(struct job_run *job, struct listing *listing, struct byte_source spec,
                         struct error *err)
{
    /* An archive is a little larger than what it holds if it is not compressed. */
    const struct config *config = job->config;
    int64_t max = config->skill_max_bytes + 4 * KIB * config->skill_max_files;
    AUTO_JOB_SOURCE struct job_source source = {0};
    AUTO_SPOOL struct spool file = {0};
    if (job_source_open(&source, job, spec, max, "skill_max_bytes", err) &&
        spool_open(&file, job->context.services->store->spool_dir, err) &&
        job_source_copy(&source, spool_sink(&file), err))
        return archive_file_list(listing, file.fd, err);
    if (err->code == ERROR_DAMAGED)
        err->code = ERROR_INVALID_SKILL;
    return error_prefix(err, "field \"source\"");
}

bool register_read_source(struct job_run *job, struct listing *listing, char **dir,
                          struct error *err)
{
    const json_object *object = job->spec.as.register_skill.source;
    struct skill_source source = skill_source_read(object);
    bool read = spool_open(&listing->spool, job->context.services->store->spool_dir, err) &&
                (source.path       ? read_directory(job, listing, source.path, dir, err)
                 : source.contents ? read_contents(listing, source.contents, err)
                                   : read_archive(job, listing, byte_source_read(object), err));
    if (read)
        listing_sort(listing);
    return read;
}
