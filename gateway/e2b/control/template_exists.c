/* Whether a key can create a sandbox from a template. */
#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/sandbox.h"
#include "gateway/e2b/control/template.h"

struct search {
    struct template_sources sources;
    size_t at;
};

static void try_source(struct e2b_call *call);

static void on_result(struct e2b_call *call, json_object *result)
{
    struct search *search = call->state;
    const struct template_source *source = &search->sources.items[search->at++];
    bool is_missing = template_source_is_missing(source, result);
    if (!is_missing && !e2b_check(call, result))
        return;
    const char *snapshot = js_str(js_at(js_get(result, "snapshots"), 0), "name");
    if (is_missing || (source->is_snapshot && !text_equal(snapshot, source->name.text))) {
        try_source(call);
        return;
    }
    AUTO_JS json_object *template = json_object_new_object();
    js_set_str(template, "templateID", template_name_of(call->argument).text);
    js_set_bool(template, "public", false);
    e2b_reply(call, HTTP_OK, template);
}

static void try_source(struct e2b_call *call)
{
    const struct search *search = call->state;
    if (search->at == search->sources.count) {
        e2b_refuse(call, HTTP_NOT_FOUND, "no profile or snapshot has that name");
        return;
    }
    const struct template_source *source = &search->sources.items[search->at];
    e2b_send(call,
             source->is_snapshot ? template_snapshot_job(call, &source->name)
                                 : template_profile_job(call, source->name.text),
             on_result);
}

void e2b_find_template(struct e2b_call *call)
{
    struct search *search = mem_alloc(sizeof *search);
    *search = (struct search){.sources = template_sources_of(&call->http->key, call->argument)};
    call->state = search;
    call->free_state = free;
    try_source(call);
}
