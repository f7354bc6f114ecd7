/* Creates sandboxes with the files, variables, metadata and settings of another. */
#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/launch.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"

#define MAX_FORKS 100

#define FORK_REQUEST(F) F_TIMEOUT(F) F(INTEGER, count, .min = 1, .max = MAX_FORKS, .fallback = 1)
MESSAGE(fork_request, FORK_REQUEST)

struct forking {
    json_object *source; /* its `session_info` */
    json_object *exposure;
    char *snapshot;
    json_object *choices;

    struct launch *launches[MAX_FORKS];
    size_t unfinished;
    json_object *outcomes;
};

static void free_forking(void *arg)
{
    struct forking *forking = arg;
    for (size_t i = 0; i < MAX_FORKS; i++)
        launch_free(forking->launches[i]);
    json_object_put(forking->source);
    json_object_put(forking->exposure);
    json_object_put(forking->choices);
    json_object_put(forking->outcomes);
    free(forking->snapshot);
    free(forking);
}

static void on_end(struct e2b_call *call, size_t number, int status, json_object *body)
{
    struct forking *forking = call->state;
    js_set(js_at(forking->outcomes, number), status == HTTP_CREATED ? "sandbox" : "error",
           json_object_get(body));
    if (--forking->unfinished)
        return;
    AUTO_JS json_object *outcomes = STEAL(forking->outcomes);
    /* Not e2b_reply, whose 429 would have the client make them all again. */
    httpd_reply(call->request, HTTP_CREATED, TYPE_JSON, js_text(outcomes));
}

/* The snapshot brings the image, the limits and the network. */
static json_object *choices_of(const struct e2b_call *call, const json_object *source)
{
    json_object *choices = json_object_new_object();
    e2b_job_set_ttl(choices, "ttl_sec", fork_request_read(call->body).timeout);
    js_set(choices, "labels", e2b_metadata_of(source));
    js_set_str(js_get(choices, "labels"), LABEL_TEMPLATE, e2b_template_of(source));
    js_set_str(choices, "env_from", call->session.text);
    js_copy_member(choices, source, "on_ttl");
    js_copy_member(choices, source, "auto_resume");
    js_copy_member(choices, source, "paused_retain_sec");
    return choices;
}

static void on_saved(struct e2b_call *call, json_object *result)
{
    struct forking *forking = call->state;
    if (!e2b_check(call, result))
        return;
    if (!js_bool(result, "saved") || !js_str(result, "snapshot")) {
        e2b_refuse(call, HTTP_INTERNAL_ERROR, "the sandbox's files cannot all be saved: %s",
                   js_str_at(js_get(result, "warnings"), 0));
        return;
    }
    forking->snapshot = mem_strdup(js_str(result, "snapshot"));
    forking->choices = choices_of(call, forking->source);
    struct launch_request request = {.fork_snapshot = forking->snapshot,
                                     .fork_profile = js_str(forking->source, "profile"),
                                     .choices = forking->choices,
                                     .is_public = js_bool(forking->exposure, "public"),
                                     .host = js_str(forking->exposure, "host"),
                                     .https_ports = js_get(forking->exposure, "https_ports"),
                                     .on_end = on_end};
    size_t count = forking->unfinished = (size_t)fork_request_read(call->body).count;
    for (; request.number < count; request.number++) {
        js_push_object(forking->outcomes);
        forking->launches[request.number] = launch_new(call, &request);
        if (!launch_start(forking->launches[request.number]))
            return;
    }
}

static void on_ports(struct e2b_call *call, json_object *result)
{
    struct forking *forking = call->state;
    if (!e2b_check(call, result))
        return;
    forking->exposure = json_object_get(e2b_exposure_in(result));
    json_object *job = e2b_job(call, "session", "checkpoint");
    const char *idempotency_key = httpd_header(call->request, "Idempotency-Key");
    if (idempotency_key && *idempotency_key) /* a repeat then forks the same snapshot */
        js_set_str(job, "id",
                   mac_of(call->http->key.token_secret, "checkpoint %s %s", call->sandbox_id,
                          idempotency_key)
                       .text);
    e2b_send(call, job, on_saved);
}

static void on_found(struct e2b_call *call, json_object *result)
{
    json_object *info = e2b_found(call, result);
    if (!info)
        return;
    struct forking *forking = mem_alloc(sizeof *forking);
    *forking =
        (struct forking){.source = json_object_get(info), .outcomes = json_object_new_array()};
    call->state = forking;
    call->free_state = free_forking;
    e2b_send(call, e2b_job(call, "port", "list"), on_ports);
}

void e2b_fork(struct e2b_call *call)
{
    if (e2b_check_body(call, fork_request_fields()))
        e2b_find(call, on_found);
}
