/* GET /v1/openapi.json: openapi.json, with the schemas of jobs and results as its components. */
#include "gateway/api/api.h"
#include "lib/util/text.h"

#define LOCAL_PREFIX "#/"

extern const char embedded_openapi_json[], embedded_job_json[], embedded_result_json[];

/* A schema's own references start at its root, which is no longer the document's. */
static void move_references(json_object *value, const char *name)
{
    const char *reference = js_str(value, "$ref");
    if (reference && text_starts(reference, LOCAL_PREFIX))
        js_setf(value, "$ref", "#/components/schemas/%s%s", name, reference + 1);
    JS_EACH (member, value)
        move_references(member.value, name);
    for (size_t i = 0; json_object_is_type(value, json_type_array) && i < js_len(value); i++)
        move_references(js_at(value, i), name);
}

static json_object *add_schema(json_object *document, const char *name, const char *text)
{
    json_object *schema = js_parse(bytes_of(text));
    js_remove(schema, "$schema");
    move_references(schema, name);
    js_set(js_get(js_get(document, "components"), "schemas"), name, schema);
    return schema;
}

static char *make_description(void)
{
    AUTO_JS json_object *document = js_parse(bytes_of(embedded_openapi_json));
    js_set_str(js_get(document, "info"), "version", BOXFLEET_VERSION);
    add_schema(document, "Record", embedded_result_json);
    json_object *job = add_schema(document, "Job", embedded_job_json);
    js_set(job, "required", js_parse(bytes_of("[\"type\"]")));
    js_set_str(job, "description", "A job without an id gets one. reply_to is not allowed.");
    return mem_strdup(js_text(document).data);
}

void api_get_description(struct http_call *call, const char *id)
{
    static char *description;
    (void)id;
    if (!description)
        description = make_description();
    httpd_reply_constant(call->request, HTTP_OK, TYPE_JSON, bytes_of(description));
}
