#include "gateway/e2b/control/launch.h"

#include "gateway/e2b/control/sandbox.h"
#include "lib/util/clock.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"

#define SETUP_TTL_SEC 30 /* the lifetime of a session that is not complete yet */

/* Each is a job. The steps of a round are sent together, and run in this order. */
enum step_kind {
    STEP_STATUS,
    STEP_LIST_PORTS,
    STEP_RESTORE,
    STEP_BEGIN,
    STEP_EXPOSE,
    STEP_EXPOSE_PRIVATELY,
    STEP_COMPLETE,
    STEP_CLOSE,
    STEP_COUNT,
};

struct step {
    struct launch *launch;
    json_object *result; /* the latest, or NULL */
};

struct launch {
    struct e2b_call *call;
    struct launch_request request;
    struct mac seed;
    struct mac id;
    struct mac fingerprint; /* of the request; empty without an Idempotency-Key */

    struct template_sources sources;
    size_t source; /* the one that is being tried */

    struct step steps[STEP_COUNT];
    size_t unanswered;
    void (*on_round)(struct launch *launch);
    json_object *error;
};

struct launch *launch_new(struct e2b_call *call, const struct launch_request *request)
{
    struct launch *launch = mem_alloc(sizeof *launch);
    *launch = (struct launch){.call = call, .request = *request};
    const struct api_key *key = &call->http->key;
    const char *idempotency_key = httpd_header(call->request, "Idempotency-Key");
    if (idempotency_key && *idempotency_key) {
        launch->seed = mac_of(key->token_secret, "seed %s %zu %s", call->sandbox_id,
                              request->number, idempotency_key);
        launch->fingerprint = mac_of(key->token_secret, "request %s", js_text(call->body).data);
    } else {
        token_make(launch->seed.text, sizeof launch->seed.text);
    }
    launch->id = exposure_id_of(key->tenant, launch->seed.text);
    if (request->template)
        launch->sources = template_sources_of(key, request->template);
    for (size_t i = 0; i < STEP_COUNT; i++)
        launch->steps[i].launch = launch;
    return launch;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    for (size_t i = 0; i < STEP_COUNT; i++)
        json_object_put(launch->steps[i].result);
    json_object_put(launch->error);
    free(launch);
}

/* --- Rounds of jobs --- */

static json_object *result_of(const struct launch *launch, enum step_kind kind)
{
    return launch->steps[kind].result;
}

static json_object *info_of(const struct launch *launch, enum step_kind kind)
{
    return js_get(result_of(launch, kind), "session_info");
}

static json_object *new_job(const struct launch *launch, const char *type, const char *op)
{
    json_object *job = e2b_job(launch->call, type, op);
    js_set_str(job, "session", e2b_session_of(launch->id.text).text);
    js_set_bool(job, "must_exist", true);
    return job;
}

static void on_result(void *arg, json_object *result)
{
    struct step *step = arg;
    js_replace(&step->result, json_object_get(result));
    if (!--step->launch->unanswered)
        step->launch->on_round(step->launch);
}

static bool send_step(struct launch *launch, enum step_kind kind, json_object *job)
{
    static const struct e2b_job_events events = {.on_result = on_result};
    if (*launch->fingerprint.text && kind >= STEP_RESTORE)
        js_set_str(job, "id", mac_of(launch->seed.text, "%d %zu", kind, launch->source).text);
    launch->unanswered++;
    return e2b_send_with(launch->call, job, &events, &launch->steps[kind]);
}

/* --- The ends --- */

static void succeed(struct launch *launch, const json_object *info, const json_object *exposure)
{
    AUTO_JS json_object *body = e2b_describe_access(launch->call, launch->id.text, info, exposure);
    launch->request.on_end(launch->call, launch->request.number, HTTP_CREATED, body);
}

static void report_error(struct launch *launch)
{
    AUTO_JS json_object *error = STEAL(launch->error);
    launch->request.on_end(launch->call, launch->request.number, (int)js_int(error, "code", 0),
                           error);
}

static void set_error(struct launch *launch, int status, const char *message)
{
    launch->error = json_object_new_object();
    js_set_int(launch->error, "code", status);
    js_set_str(launch->error, "message", message);
}

static void close_and_fail(struct launch *launch, int status, const char *message)
{
    set_error(launch, status, message);
    launch->on_round = report_error;
    send_step(launch, STEP_CLOSE, new_job(launch, "session", "close"));
}

/* The session is the other request's, and stays. */
static void fail_conflict(struct launch *launch)
{
    set_error(launch, HTTP_CONFLICT, "the Idempotency-Key was used for a different request");
    report_error(launch);
}

/* False if the step's job has an error. The launch then fails. */
static bool check_step(struct launch *launch, enum step_kind kind)
{
    const json_object *result = result_of(launch, kind);
    enum error_code code = e2b_error_of(result);
    const char *message = js_str_or(js_get(result, "error"), "message", "");
    if (code == ERROR_ID_CONFLICT) {
        fail_conflict(launch);
    } else if (code && kind < STEP_RESTORE) {
        set_error(launch, e2b_status_of(code), message);
        report_error(launch);
    } else if (code) {
        close_and_fail(launch, e2b_status_of(code), message);
    }
    return !code;
}

/* --- The jobs --- */

static const char *snapshot_of(const struct launch *launch)
{
    const struct template_source *source = &launch->sources.items[launch->source];
    return source->is_snapshot ? source->name.text : launch->request.fork_snapshot;
}

/* Whether the first `configure` can have every choice. A repeat of that job would differ in its
 * time, and a restored or pausing session could outlast a failure. */
static bool is_one_round(const struct launch *launch)
{
    const struct launch_request *request = &launch->request;
    return !*launch->fingerprint.text && !snapshot_of(launch) &&
           !egress_needs_bound(&request->egress) && !js_get(request->choices, "on_ttl") &&
           js_number(request->choices, "ttl_sec", 0) >= SETUP_TTL_SEC;
}

static void add_fingerprint(const struct launch *launch, json_object *job)
{
    if (*launch->fingerprint.text)
        js_set_str(js_object(job, "labels"), LABEL_REQUEST, launch->fingerprint.text);
}

static bool add_choices(const struct launch *launch, json_object *job, int64_t started_ms,
                        json_object *bound, struct error *err)
{
    const struct launch_request *request = &launch->request;
    char started_at[TIMESTAMP_SIZE];
    JS_EACH (choice, request->choices)
        js_copy_member(job, request->choices, choice.key);
    js_set_str(js_object(job, "labels"), LABEL_STARTED, timestamp_format(started_at, started_ms));
    add_fingerprint(launch, job);
    return request->egress.kind == EGRESS_ALL || egress_apply(&request->egress, bound, job, err);
}

static json_object *begin_job(const struct launch *launch)
{
    json_object *job = new_job(launch, "session", "configure");
    struct error unused; /* only a rule that needs the bound can fail */
    if (is_one_round(launch))
        add_choices(launch, job, clock_wall_ms(), NULL, &unused);
    else
        js_set_int(job, "ttl_sec", SETUP_TTL_SEC);
    add_fingerprint(launch, job);
    if (!snapshot_of(launch)) {
        js_remove(job, "must_exist");
        js_set_str(job, "profile", launch->sources.items[launch->source].name.text);
    } else if (launch->request.template) {
        js_push_str(js_array(job, "reset"), "network"); /* the request's replaces the snapshot's */
    }
    return job;
}

static json_object *restore_job(const struct launch *launch)
{
    json_object *job = new_job(launch, "snapshot", "restore");
    js_remove(job, "must_exist");
    js_set_str(job, "snapshot", snapshot_of(launch));
    if (launch->request.fork_profile)
        js_set_str(job, "profile", launch->request.fork_profile);
    return job;
}

static json_object *expose_job(const struct launch *launch, bool is_public)
{
    json_object *job = new_job(launch, "port", "expose");
    js_set_str(job, "port", "*");
    js_set_str(job, "seed", launch->seed.text);
    js_set_str(job, "key_id", launch->call->http->key.id);
    js_set_bool(job, "public", is_public);
    if (launch->request.host)
        js_set_str(job, "host", launch->request.host);
    if (js_len(launch->request.https_ports))
        js_set(job, "https_ports", js_copy(launch->request.https_ports));
    if (!snapshot_of(launch)) /* if there is none such, the job then needs no worker to fail */
        js_set_str(job, "profile", launch->sources.items[launch->source].name.text);
    return job;
}

/* --- The rounds, last to first --- */

static void on_completed(struct launch *launch)
{
    enum step_kind exposed =
        result_of(launch, STEP_EXPOSE_PRIVATELY) ? STEP_EXPOSE_PRIVATELY : STEP_EXPOSE;
    enum step_kind configured = is_one_round(launch) ? STEP_BEGIN : STEP_COMPLETE;
    if (check_step(launch, exposed) && check_step(launch, configured))
        succeed(launch, info_of(launch, configured), result_of(launch, exposed));
}

static void complete(struct launch *launch, bool needs_exposure)
{
    AUTO_JS json_object *job = NULL;
    if (!is_one_round(launch)) {
        const json_object *info = info_of(launch, STEP_BEGIN);
        int64_t ends_ms = 0;
        struct error err;
        timestamp_parse(js_str_or(info, "ends_at", ""), &ends_ms);
        job = new_job(launch, "session", "configure");
        if (!add_choices(launch, job, ends_ms - SETUP_TTL_SEC * 1000LL, js_get(info, "network"),
                         &err)) {
            close_and_fail(launch, HTTP_BAD_REQUEST, err.message);
            return;
        }
    }
    launch->on_round = on_completed;
    if (needs_exposure && !send_step(launch, STEP_EXPOSE_PRIVATELY, expose_job(launch, false)))
        return;
    if (job)
        send_step(launch, STEP_COMPLETE, STEAL(job));
    else if (!needs_exposure)
        on_completed(launch);
}

static bool begin(struct launch *launch);

static void on_begun(struct launch *launch)
{
    enum step_kind first = snapshot_of(launch) ? STEP_RESTORE : STEP_BEGIN;
    if (launch->request.template &&
        template_source_is_missing(&launch->sources.items[launch->source],
                                   result_of(launch, first))) {
        launch->source++;
        begin(launch);
        return;
    }
    bool is_denied = e2b_error_of(result_of(launch, STEP_EXPOSE)) == ERROR_PERMISSION_DENIED;
    if (check_step(launch, first) && check_step(launch, STEP_BEGIN) &&
        (is_denied || check_step(launch, STEP_EXPOSE)))
        complete(launch, is_denied);
}

static bool begin(struct launch *launch)
{
    const struct launch_request *request = &launch->request;
    if (request->template && launch->source == launch->sources.count) {
        AUTO_FREE char *why = template_explain_missing(&launch->call->http->key, request->template);
        set_error(launch, HTTP_NOT_FOUND, why);
        report_error(launch);
        return false;
    }
    launch->on_round = on_begun;
    return (!snapshot_of(launch) || send_step(launch, STEP_RESTORE, restore_job(launch))) &&
           send_step(launch, STEP_BEGIN, begin_job(launch)) &&
           send_step(launch, STEP_EXPOSE, expose_job(launch, request->is_public));
}

static void on_ports_listed(struct launch *launch)
{
    if (check_step(launch, STEP_LIST_PORTS))
        succeed(launch, info_of(launch, STEP_STATUS),
                e2b_exposure_in(result_of(launch, STEP_LIST_PORTS)));
}

/* The fleet remembers jobs only for a while, after which a repeat would undo the sandbox's work. So
 * a sandbox that is complete gets none. */
static void on_status(struct launch *launch)
{
    if (e2b_error_of(result_of(launch, STEP_STATUS)) != ERROR_SESSION_NOT_FOUND &&
        !check_step(launch, STEP_STATUS))
        return;
    const json_object *info = info_of(launch, STEP_STATUS);
    const json_object *labels = js_get(info, "labels");
    const char *earlier = js_str(labels, LABEL_REQUEST);
    bool is_being_made = earlier ? !js_get(labels, LABEL_STARTED)
                                 : !js_get(info, "ends_at") && !js_bool(info, "paused");
    if (earlier && !text_equal(earlier, launch->fingerprint.text)) {
        fail_conflict(launch);
    } else if (is_being_made) {
        begin(launch);
    } else {
        launch->on_round = on_ports_listed;
        json_object *job = new_job(launch, "port", "list");
        js_set_bool(job, "parallel", true);
        send_step(launch, STEP_LIST_PORTS, job);
    }
}

bool launch_start(struct launch *launch)
{
    if (!*launch->fingerprint.text)
        return begin(launch);
    launch->on_round = on_status;
    return send_step(launch, STEP_STATUS, new_job(launch, "session", "status"));
}
