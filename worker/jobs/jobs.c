#include "worker/jobs/jobs.h"

#include "lib/util/text.h"

static bool job_unknown(struct work *work, struct error *err)
{
    return error_set(
        err, ERROR_NO_WORKER,
        "worker %s is older than the scheduler, and lacks this type of job: upgrade it",
        work->worker->daemon.id);
}

static const struct job_type types[] = {
    {"exec", NULL, exec_prepare, command_compose, command_report, .is_command = true},
    {"file", NULL, exec_prepare, file_compose, file_report},
    {"process", "start", exec_prepare, process_compose, process_report},
    {"register", NULL, job_register},
    {"activate", NULL, job_activate},
    {"deactivate", NULL, job_deactivate},
    {"skill", "list", job_skill_list},
    {"skill", "get", job_skill_get},
    {"skill", "files", job_skill_files},
    {"skill", "read", job_skill_read},
    {"skill", "delete", job_skill_delete},
    {"attachment", "put", job_put},
    {"attachment", "collect", job_collect},
    {"attachment", "purge", job_purge},
    {"session", "status", job_status},
    {"session", "checkpoint", job_checkpoint},
    {"session", "hibernate", job_hibernate},
    {"session", "close", job_close},
    {NULL, NULL, job_unknown},
};

const struct job_type *job_type_of(const json_object *job)
{
    const struct job_type *row = types;
    while (row->type && !(text_equal(row->type, js_str(job, "type")) &&
                          (!row->op || text_equal(row->op, js_str(job, "op")))))
        row++;
    return row;
}

struct shelf work_shelf(const struct work *work, const char *name)
{
    return (struct shelf){work->worker->store, work->session->tenant, name};
}

bool work_spare_outcome(struct work *work, struct error *err)
{
    if (js_text(work->outcome).len <= MIN(8 * KIB, work_result_room(work) / 2))
        return true;
    AUTO_BUF struct buf text = {0};
    struct digest id;
    utf8_scrub(&text, js_text(work->outcome));
    if (!blob_put(work_shelf(work, SHELF_BLOBS), buf_bytes(&text), &id, err))
        return false;
    js_set_str(work->outcome, "result_blob", id.text);
    return true;
}
