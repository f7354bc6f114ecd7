#include "worker/jobs/register_source.h"

#include "lib/util/path.h"
#include "worker/jobs/source.h"
#include "worker/skills/archive.h"

static bool read_directory(struct job_run *job, struct skill_tree *tree, const char *path,
                           char **dir, struct error *err)
{
    *dir = path_resolve(WORKSPACE, path);
    const char *inside = path_below(*dir, WORKSPACE);
    if (!inside || !*inside)
        return error_set(
            err, ERROR_INVALID_JOB,
            "field \"source.path\" must be a directory inside " WORKSPACE ", but is %s", *dir);
    if (!session_info(job->session).has_workspace)
        return error_set(
            err, ERROR_NOT_FOUND,
            "this session has run nothing yet, so it has no directory %s: write the skill "
            "first, or send it as \"contents\" or an archive",
            *dir);

    AUTO_TRANSFER struct transfer transfer = {&job->context,
                                              session_prepare_sandbox(job->session, err)};
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new(transfer_source(&transfer));
    return transfer.sandbox && transfer_open(&transfer, GUEST_REQUEST(pack, .path = inside), err) &&
           skill_tree_add_archive(tree, reader, err) &&
           transfer_finish_reading(&transfer, reader, err);
}

static bool read_contents(struct skill_tree *tree, json_object *contents, struct error *err)
{
    JS_EACH (file, contents)
        if (!skill_tree_add_text(tree, file.key, js_bytes(file.value), err))
            return false;
    return true;
}

static bool read_archive(struct job_run *job, struct skill_tree *tree, struct byte_source spec,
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
        return skill_tree_add_archive_file(tree, file.fd, err);
    if (err->code == ERROR_DAMAGED)
        err->code = ERROR_INVALID_SKILL;
    return error_prefix(err, "field \"source\"");
}

bool register_read_source(struct job_run *job, struct skill_tree *tree, char **dir,
                          struct error *err)
{
    const json_object *object = job->spec.as.register_skill.source;
    struct skill_source source = skill_source_read(object);
    bool read = spool_open(&tree->spool, job->context.services->store->spool_dir, err) &&
                (source.path       ? read_directory(job, tree, source.path, dir, err)
                 : source.contents ? read_contents(tree, source.contents, err)
                                   : read_archive(job, tree, byte_source_read(object), err));
    if (read)
        skill_tree_sort(tree);
    return read;
}
