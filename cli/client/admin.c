#include "cli/client/admin.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/digest.h"

#define POLL_MS 50

struct redis *admin_connect(const struct config *config, struct error *err)
{
    log_setup("boxfleet", LOG_ERROR, LOG_BARE);
    return redis_open_blocking(config, err);
}

bool admin_open(struct admin *self, const struct invocation *call, double default_timeout_sec,
                struct error *err)
{
    self->started_ms = clock_ms();
    if (option_number(call, "wait", default_timeout_sec, 1e9, &self->timeout_sec, err))
        self->redis = admin_connect(&call->config, err);
    return self->redis;
}

void admin_close(struct admin *self)
{
    redis_free(self->redis);
}

bool admin_wait(struct admin *self, const char *what, struct error *err)
{
    if (self->timeout_sec > 0 && (double)(clock_ms() - self->started_ms) > self->timeout_sec * 1000)
        return error_set(err, ERROR_TIMED_OUT,
                         "after %g s, %s: see `boxfleet status`, or give a longer --wait",
                         self->timeout_sec, what);
    clock_sleep_ms(POLL_MS);
    return true;
}

bool admin_call(struct admin *self, struct script_call *call, struct error *err)
{
    enum script_verdict verdict;
    do
        verdict = script_try(self->redis, call, err);
    while (verdict == SCRIPT_RECOVERING &&
           admin_wait(self, "the fleet is still recovering from a loss of Redis's data", err));
    script_end(call);
    if (verdict == SCRIPT_EMPTY)
        error_set(
            err, ERROR_SYSTEM,
            "no fleet has used this Redis: check the settings \"redis\" and \"redis_prefix\"");
    return verdict == SCRIPT_OK;
}

bool admin_await_keys(struct admin *self, struct error *err)
{
    AUTO_REPLY struct keys_changed_reply reply = {0};
    for (;;) {
        struct keys_changed_args args = {.revision = reply.revision};
        if (!admin_call(self, script_keys_changed_into(&args, &reply), err))
            return false;
        if (!js_len(reply.lagging))
            return true;
        AUTO_FREE char *what =
            mem_printf("gateway %s has not read the keys", js_str_at(reply.lagging, 0));
        if (!admin_wait(self, what, err))
            return false;
    }
}

bool admin_each_session(struct admin *self, const char *tenant, session_row_fn *fn, void *arg,
                        struct error *err)
{
    AUTO_REPLY struct session_list_reply page = {0};
    err->code = ERROR_NONE;
    do {
        struct session_list_args args = {.tenant = tenant, .cursor = page.cursor};
        if (!admin_call(self, script_session_list_into(&args, &page), err))
            return false;
        for (size_t i = 0; i < js_len(page.sessions); i++)
            if (!fn(arg, js_at(page.sessions, i), err))
                return !err->code;
    } while (page.cursor);
    return true;
}

bool admin_kill_session(struct admin *self, const char *tenant, const char *session, const char *op,
                        const char *token, struct session_kill_reply *reply, struct error *err)
{
    AUTO_FREE char *key = mem_printf("%s:%s", tenant, session);
    AUTO_FREE char *id =
        mem_printf("operator-%s-%.32s", token, digest_hex(digest_of(bytes_of(session)).text));
    AUTO_JS json_object *job = json_object_new_object();
    js_set_str(job, "id", id);
    js_set_str(job, "type", "session");
    js_set_str(job, "tenant", tenant);
    js_set_str(job, "session", session);
    js_set_str(job, "op", op);
    struct session_kill_args args = {.session = key, .id = id, .op = op, .body = js_text(job)};
    return admin_call(self, script_session_kill_into(&args, reply), err);
}

/* Checks `error` rather than `ok`, which is false after a hibernation that skipped a file. */
bool admin_check_outcome(const struct session_kill_reply *reply, struct error *err)
{
    AUTO_JS json_object *outcome = js_parse(bytes_of(reply->outcome ? reply->outcome : "{}"));
    const json_object *cause = js_get(outcome, "error");
    return !cause || error_set(err, error_from_name(js_str(cause, "code")), "%s",
                               js_str_or(cause, "message", "it failed"));
}
