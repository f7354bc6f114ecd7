#include "worker/session/private.h"

#define RETRY_MS 50

struct request {
    struct session *session;
    struct script_call *call;
    fenced_prepare_fn *prepare; /* if set, it makes `call` */
    void *prepare_arg;
    json_object *fields;
    struct watch *timer;
    struct waiter *waiter; /* these two are set if a task waits */
    enum script_verdict *verdict;
};

static void retry(void *arg);

static void on_reply(void *arg, const redisReply *reply)
{
    struct request *request = arg;
    struct session *session = request->session;
    enum script_verdict verdict = script_read(request->call, reply);
    if (verdict == SCRIPT_UNANNOUNCED && !session->dropped) {
        if (!request->timer)
            request->timer = watch_timer(session->services->loop, retry, request);
        watch_after(request->timer, RETRY_MS);
        return;
    }
    bool is_refused = verdict == SCRIPT_UNANNOUNCED || verdict == SCRIPT_FENCED;
    if (is_refused)
        session_drop(session);
    script_end(request->call);
    if (request->waiter) {
        *request->verdict = is_refused || script_failed(verdict) ? SCRIPT_ERROR : verdict;
        waiter_wake(request->waiter);
    }
    watch_free(request->timer);
    json_object_put(request->fields);
    free(request);
}

static void send_request(struct request *request)
{
    struct redis *redis = request->session->services->redis;
    struct command command = script_command(redis, request->call);
    redis_send(redis, &command, on_reply, request);
}

/* A later request may have got through meanwhile, and its fields must be the last to arrive. */
static void retry(void *arg)
{
    struct request *request = arg;
    struct session *session = request->session;
    bool is_outdated = request->fields && request->fields != session->stored;
    send_request(request);
    if (is_outdated)
        fields_resend(session);
}

static void begin(void *arg, struct waiter *waiter)
{
    struct request *request = mem_alloc(sizeof *request);
    *request = *(struct request *)arg;
    request->waiter = waiter;
    struct session *session = request->session;
    if (request->fields)
        js_replace(&session->stored, json_object_get(request->fields));
    if (request->prepare) {
        size_t count;
        AUTO_FREE struct held_job *jobs = jobs_describe(session, true, &count);
        request->call = request->prepare(request->prepare_arg, jobs, count);
    }
    send_request(request);
}

void fenced_send(struct session *session, struct script_call *call, json_object *fields)
{
    begin(&(struct request){.session = session, .call = call, .fields = fields}, NULL);
}

static enum script_verdict wait_for(struct request request, struct error *err)
{
    enum script_verdict verdict = SCRIPT_ERROR;
    request.verdict = &verdict;
    loop_await(request.session->services->loop, begin, &request);
    if (verdict == SCRIPT_ERROR)
        error_set(err, ERROR_SANDBOX_FAILED, "Redis refused to change the session");
    return verdict;
}

enum script_verdict fenced_wait(struct session *session, struct script_call *call,
                                struct error *err)
{
    return wait_for((struct request){.session = session, .call = call}, err);
}

enum script_verdict fenced_wait_with_jobs(struct session *session, fenced_prepare_fn *prepare,
                                          void *arg, json_object *fields, struct error *err)
{
    return wait_for(
        (struct request){
            .session = session, .prepare = prepare, .prepare_arg = arg, .fields = fields},
        err);
}

struct script_call *fenced_announcement(const struct session *session,
                                        struct session_announce_args args,
                                        const json_object *ledger, session_announce_reply_fn *fn,
                                        void *arg)
{
    AUTO_FREE struct ledger_row *rows = mem_alloc(js_len(ledger) * sizeof *rows);
    for (size_t i = 0; i < js_len(ledger); i++) {
        const json_object *entry = js_at(ledger, i);
        rows[i] = (struct ledger_row){.id = js_str_at(entry, LEDGER_ID),
                                      .fingerprint = js_str_at(entry, LEDGER_FINGERPRINT),
                                      .first = js_str_at(entry, LEDGER_FIRST),
                                      .ended_ms = js_str_at(entry, LEDGER_ENDED),
                                      .summary = js_str_at(entry, LEDGER_SUMMARY),
                                      .outcome = js_str_at(entry, LEDGER_OUTCOME)};
    }
    args.session = session->key;
    args.fence = session->fence;
    args.has_ledger = ledger;
    args.ledger.items = rows;
    args.ledger.count = js_len(ledger);
    return script_session_announce(&args, fn, arg);
}
