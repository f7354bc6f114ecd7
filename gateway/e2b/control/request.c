#include "gateway/e2b/control/request.h"

#include <string.h>

#define MAX_PAGE 100
#define MAX_DIGITS 15
#define MIN_TTL_SEC 0.001

bool e2b_check_body(struct e2b_call *call, const struct field *fields)
{
    struct error err;
    json_object *normal =
        field_read_object((const struct field *[]){fields, NULL}, call->body, "the request", &err);
    if (!normal) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
        return false;
    }
    js_replace(&call->body, normal);
    return true;
}

bool e2b_query_number(struct e2b_call *call, const char *name, int64_t *value)
{
    AUTO_FREE char *text = httpd_parameter(call->request, name);
    size_t digits = strspn(text, "0123456789");
    if (text[digits] || digits > MAX_DIGITS) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "parameter \"%s\" must be a whole number, 0 or more",
                   name);
        return false;
    }
    if (digits)
        *value = strtoll(text, NULL, 10);
    return true;
}

bool e2b_query_limit(struct e2b_call *call, size_t *limit)
{
    int64_t asked = 0;
    if (!e2b_query_number(call, "limit", &asked))
        return false;
    *limit = asked ? (size_t)MIN(asked, MAX_PAGE) : MAX_PAGE;
    return true;
}

void e2b_job_set_ttl(json_object *job, const char *field, int64_t timeout)
{
    js_set(job, field, json_object_new_double(timeout ? (double)timeout : MIN_TTL_SEC));
}

bool e2b_job_set_size(json_object *job, const json_object *body)
{
    int64_t cpus = js_int(body, "cpuCount", 0);
    int64_t memory_mb = js_int(body, "memoryMB", 0);
    if (cpus)
        js_set_int(job, "cpus", cpus);
    if (memory_mb)
        js_set_int(job, "memory_mb", memory_mb);
    return cpus || memory_mb;
}
