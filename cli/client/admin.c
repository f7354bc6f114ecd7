#include "cli/client/admin.h"

#include "lib/util/clock.h"
#include "lib/util/digest.h"
#include "lib/util/text.h"

#define POLL_MS 50

bool admin_open(struct admin *self, const struct invocation *call, double default_timeout_sec,
                struct error *err)
{
    self->started_ms = clock_ms();
    return option_number(call, "wait", default_timeout_sec, 0, 1e9, &self->timeout_sec, err) &&
           redis_sync_open(&self->sync, &call->config, err);
}

void admin_close(struct admin *self)
{
    redis_sync_close(&self->sync);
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

static void keep_text(void *arg, const redisReply *reply)
{
    buf_add_text(arg, reply_text(reply));
}

json_object *admin_call(struct admin *self, enum script script, const char *const *args,
                        struct error *err)
{
    do {
        AUTO_BUF struct buf text = {0};
        struct command command = redis_script(self->sync.redis, script);
        for (const char *const *arg = args; *arg; arg++)
            command_add_text(&command, *arg);
        if (!redis_sync_call(&self->sync, &command, keep_text, &text, err))
            return NULL;
        if (text_equal(buf_text(&text), "recovering"))
            continue;
        json_object *reply = js_parse(buf_bytes(&text));
        if (!reply)
            error_set(err, ERROR_SYSTEM,
                      "no fleet has used this Redis: check the settings \"redis\" and "
                      "\"redis_prefix\"");
        return reply;
    } while (admin_wait(self, "the fleet is still recovering from a loss of Redis's data", err));
    return NULL;
}

bool admin_each_session(struct admin *self, const char *tenant, session_row_fn *fn, void *arg,
                        struct error *err)
{
    AUTO_FREE char *cursor = mem_strdup("");
    err->code = ERROR_NONE;
    while (cursor) {
        AUTO_JS json_object *page =
            admin_call(self, SCRIPT_SESSION_LIST, (const char *[]){tenant, cursor, NULL}, err);
        if (!page)
            return false;
        for (size_t i = 0; i < js_len(js_get(page, "sessions")); i++)
            if (!fn(arg, js_at(js_get(page, "sessions"), i), err))
                return !err->code;
        mem_set(&cursor, js_str(page, "next"));
    }
    return true;
}

json_object *admin_kill_session(struct admin *self, const char *tenant, const char *session,
                                const char *op, const char *token, struct error *err)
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
    return admin_call(self, SCRIPT_SESSION_KILL,
                      (const char *[]){key, id, op, js_text(job).data, NULL}, err);
}

/* Checks `error` rather than `ok`, which is false after a hibernation that skipped a file. */
bool admin_check_outcome(const json_object *reply, struct error *err)
{
    AUTO_JS json_object *outcome = js_parse(bytes_of(js_str_or(reply, "outcome", "{}")));
    const json_object *cause = js_get(outcome, "error");
    return !cause || error_set(err, error_from_name(js_str(cause, "code")), "%s",
                               js_str_or(cause, "message", "it failed"));
}
