#include "proto/job_types.h"

#include <assert.h>

#include "lib/util/text.h"

const char *job_type_names[MAX_JOB_TYPES];
const char *const job_encodings[] = {"text", "base64", NULL};
const char *const job_write_modes[] = {"overwrite", "append", NULL};
const char *const job_path_bases[] = {"workspace", "home", NULL};
const char *const job_networks[] = {"none", "open", NULL};
const char *const job_ttl_actions[] = {"close", "pause", NULL};
const char *const job_configure_fields[] = {
    "image",  "cpus",    "memory_mb", "pids",        "workspace_mb",      "network", "env",
    "labels", "ttl_sec", "on_ttl",    "auto_resume", "paused_retain_sec", NULL};
static size_t type_count;

#define JOB_FIELDS(name, type, op, class, flags, ...) MESSAGE_FIELDS(name##_job, __VA_ARGS__)
JOB_TYPES(JOB_FIELDS, MESSAGE_ROW)

#define JOB_ROW(name, type, op, class, flags, ...)                                                 \
    {type, op, JOB_##name, class, flags, name##_job_fields},
const struct job_type job_types[JOB_KIND_COUNT] = {JOB_TYPES(JOB_ROW, MESSAGE_MEMBER)};

__attribute__((constructor)) static void list_type_names(void)
{
    for (size_t i = 0; i < JOB_KIND_COUNT; i++) {
        if (!text_in(job_types[i].type, job_type_names))
            job_type_names[type_count++] = job_types[i].type;
        assert(type_count < MAX_JOB_TYPES);
    }
}

const char *job_class_name(enum job_class class)
{
    static const char *const names[] = {[JOB_TASK] = "task",
                                        [JOB_EXCLUSIVE] = "exclusive",
                                        [JOB_RUN] = "run",
                                        [JOB_REQUEST] = "request"};
    return names[class];
}

const struct job_type *job_type_of(const json_object *body)
{
    const char *type = js_str(body, "type");
    const char *op = js_str(body, "op");
    for (const struct job_type *row = job_types; row < job_types + JOB_KIND_COUNT; row++)
        if (text_equal(row->type, type) && (!row->op || text_equal(row->op, op)))
            return row;
    return NULL;
}

/* Redis answers a `status` or a `cancel`, unless a worker must look for the session in the store.
 */
static bool is_always_parallel(const struct job_spec *spec)
{
    enum job_kind kind = spec->type->kind;
    return spec->type->class == JOB_REQUEST || kind == JOB_session_metrics ||
           (spec->common.must_exist && (kind == JOB_session_status || kind == JOB_cancel));
}

static const char *process_of(const json_object *body)
{
    json_object *pid = js_get(body, "pid");
    return pid ? js_text(pid).data : js_str(body, "name");
}

bool job_spec_read(struct job_spec *spec, const json_object *body)
{
    *spec = (struct job_spec){job_type_of(body), job_common_read(body)};
    if (!spec->type)
        return false;
    message_read(spec->type->fields(), body, &spec->as);
    spec->is_parallel = is_always_parallel(spec) || js_bool(body, "parallel");
    spec->process = text_equal(spec->type->type, "process") ? process_of(body) : NULL;
    return true;
}

bool job_spec_is_repeatable(const struct job_spec *spec)
{
    return spec->type && (spec->type->flags & JOB_READ_ONLY ||
                          (spec->type->kind == JOB_exec && spec->as.exec.retry));
}

const char *job_type_name(size_t number)
{
    return number < type_count ? job_type_names[number] : number == type_count ? "unknown" : NULL;
}

size_t job_type_number(const char *type)
{
    return text_index(type, job_type_names);
}
