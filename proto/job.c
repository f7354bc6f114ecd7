#include "proto/job.h"

#include <string.h>

#include "lib/util/js_strict.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "proto/job_types.h"

/* Skips a Schema Registry prefix (a zero and a 4-byte id), then a byte-order mark. */
static struct bytes skip_prefixes(struct bytes record)
{
    if (record.len > 5 && record.data[0] == '\0')
        record = (struct bytes){record.data + 5, record.len - 5};
    if (record.len >= 3 && memcmp(record.data, "\xEF\xBB\xBF", 3) == 0)
        record = (struct bytes){record.data + 3, record.len - 3};
    return record;
}

static json_object *read_common(json_object *object, const char *name, struct error *err)
{
    const struct field *field = job_common_fields();
    while (!text_equal(field->name, name))
        field++;
    json_object *value = js_get(object, name);
    if (value)
        return field_read(field, value, name, err);
    error_set(err, ERROR_INVALID_JOB, "a job needs the field \"%s\"", name);
    return NULL;
}

/* A field of the envelope as text, or NULL if it is absent or invalid. */
static char *envelope_part(json_object *object, const char *name)
{
    struct error ignored;
    AUTO_JS json_object *value = js_get(object, name) ? read_common(object, name, &ignored) : NULL;
    if (!value)
        return NULL;
    bool string = json_object_is_type(value, json_type_string);
    return mem_strdup(string ? js_bytes(value).data : js_text(value).data);
}

static void read_envelope(struct envelope *envelope, json_object *object,
                          const struct job_rules *rules)
{
    envelope->id = envelope_part(object, "id");
    envelope->type = envelope_part(object, "type");
    envelope->tenant = envelope_part(object, "tenant");
    envelope->session = envelope_part(object, "session");
    envelope->reply_to = envelope_part(object, "reply_to");
    envelope->meta = envelope_part(object, "meta");
    if (rules->tenant || !envelope->tenant)
        mem_set(&envelope->tenant, rules->tenant ? rules->tenant : DEFAULT_TENANT);
    if (envelope->reply_to && !text_starts(envelope->reply_to, rules->reply_prefix))
        mem_set(&envelope->reply_to, NULL);
}

static const struct job_type *find_type(json_object *object, struct error *err)
{
    /* The version comes first: a later one may have types and fields that this one lacks. */
    AUTO_JS json_object *version = js_get(object, "v") ? read_common(object, "v", err) : NULL;
    if (js_get(object, "v") && !version)
        return NULL;
    AUTO_JS json_object *type = read_common(object, "type", err);
    if (!type)
        return NULL;

    const struct job_type *found = job_type_of(object);
    if (found)
        return found;
    AUTO_BUF struct buf ops = {0};
    for (size_t i = 0; i < JOB_KIND_COUNT; i++)
        if (text_equal(job_types[i].type, js_bytes(type).data))
            buf_add_item(&ops, job_types[i].op);
    error_set(err, ERROR_INVALID_JOB, "field \"op\" of this %s job must be one of %s",
              js_bytes(type).data, buf_text(&ops));
    return NULL;
}

static bool read_body(struct job *job, json_object *object, const struct job_rules *rules,
                      struct error *err)
{
    const struct job_type *type = find_type(object, err);
    if (!type)
        return false;
    AUTO_FREE char *what =
        mem_printf("this %s%s%s job", type->type, type->op ? " " : "", type->op ? type->op : "");
    const struct field *tables[] = {job_common_fields(), type->fields(), NULL};
    AUTO_JS json_object *body = field_read_object(tables, object, what, err);
    if (!body)
        return false;

    bool cancels_all = type->kind == JOB_cancel && js_get(body, "all");
    if (cancels_all && !js_bool(body, "all"))
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"all\" must be true: to cancel one job, give \"target\" instead");
    if (!job->envelope.session &&
        (type->flags & JOB_NEEDS_SESSION || cancels_all || js_get(js_get(body, "source"), "path")))
        return error_set(err, ERROR_INVALID_JOB,
                         "%s needs the field \"session\", which names the sandbox to work in",
                         what);
    if (js_get(body, "tenant") && !text_equal(js_str(body, "tenant"), job->envelope.tenant))
        return error_set(
            err, ERROR_INVALID_JOB,
            "field \"tenant\" must be \"%s\" or left out, since this topic is bound to that tenant",
            job->envelope.tenant);
    if (js_get(body, "reply_to") && !job->envelope.reply_to)
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"reply_to\" must start with \"%s\", but is \"%s\"",
                         rules->reply_prefix, js_str(body, "reply_to"));
    if (js_get(body, "expires_at") && timestamp_parse(js_str(body, "expires_at"), &job->expires_ms))
        job->expires_ms = MAX(job->expires_ms, 1);

    /* The tenant is part of every key, so the body need not carry it. */
    static const char *const excluded[] = {"v", "tenant", "reply_to", "meta", "expires_at"};
    for (size_t i = 0; i < COUNT_OF(excluded); i++)
        js_remove(body, excluded[i]);
    job->body = STEAL(body);
    return true;
}

json_object *job_decode(struct bytes record, struct error *err)
{
    return js_parse_strict(skip_prefixes(record), err);
}

bool job_read(struct job *job, json_object *object, const struct job_rules *rules,
              struct error *err)
{
    *job = (struct job){0};
    read_envelope(&job->envelope, object, rules);
    return read_body(job, object, rules, err);
}

bool job_parse(struct job *job, struct bytes record, const struct job_rules *rules,
               struct error *err)
{
    AUTO_JS json_object *object = NULL;
    if (record.len > rules->max_bytes)
        error_set(err, ERROR_TOO_LARGE,
                  "the job is %zu bytes, and max_job_bytes is %zu: send large files as blobs",
                  record.len, rules->max_bytes);
    else
        object = job_decode(record, err);
    if (object)
        return job_read(job, object, rules, err);

    AUTO_JS json_object *salvaged = js_salvage(skip_prefixes(record));
    *job = (struct job){0};
    read_envelope(&job->envelope, salvaged, rules);
    return false;
}

void envelope_free(struct envelope *envelope)
{
    free(envelope->id);
    free(envelope->type);
    free(envelope->tenant);
    free(envelope->session);
    free(envelope->reply_to);
    free(envelope->meta);
    free(envelope->traceparent);
    *envelope = (struct envelope){0};
}

void job_free(struct job *job)
{
    envelope_free(&job->envelope);
    js_cleanup(&job->body);
}
