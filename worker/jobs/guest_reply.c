#include "worker/jobs/guest_reply.h"

void reply_copy(json_object *to, const json_object *reply, const struct field *fields)
{
    for (const struct field *field = fields; field->name; field++) {
        struct error ignored;
        json_object *value = js_get(reply, field->name);
        if (value && (value = field_read(field, value, field->name, &ignored)))
            js_set(to, field->name, value);
    }
}

bool reply_copy_exit(json_object *to, const json_object *reply)
{
    struct exec_reply end = exec_reply_read(reply);
    int64_t code = end.stopped ? -1 : end.exit_code;
    int64_t signal = MAX(end.signal, 0) & 127;
    js_set(to, "exit_code", code >= 0 ? json_object_new_int64(code & 255) : NULL);
    js_set(to, "signal", signal ? json_object_new_int64(signal) : NULL);
    return code == 0;
}

void reply_warn_of_workdir(struct job_run *job, const json_object *reply)
{
    const char *workdir = job->exec->request.workdir;
    if (workdir && exec_reply_read(reply).made_workdir)
        job_warn(job, "the workdir %.1000s did not exist, and was made", workdir);
}

void reply_report_limits(struct job_run *job, const json_object *reply)
{
    struct exit_status status = exit_status_read(reply);
    if (status.hit_memory || status.oom_killed) {
        js_push_str(js_array(job->outcome, "limits_hit"), "memory_mb");
        if (status.oom_seen)
            job_warn(job, "the kernel killed a process in the sandbox for going beyond memory_mb");
        else if (!status.oom_killed)
            job_warn(job, "the sandbox ran out of memory (memory_mb), which slows or kills its "
                          "processes: run fewer at once, or raise memory_mb");
    }
    if (status.hit_pids) {
        js_push_str(js_array(job->outcome, "limits_hit"), "pids");
        job_warn(job, "the sandbox reached its limit of processes and threads (pids), so some "
                      "could not start: run fewer at once, or raise pids");
    }
    if (status.hit_disk) {
        js_push_str(js_array(job->outcome, "limits_hit"), "workspace_mb");
        job_warn(job, "the sandbox's disk is full (workspace_mb), so writes fail: remove files "
                      "from /workspace or /tmp");
    }
}
