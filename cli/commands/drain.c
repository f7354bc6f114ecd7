/* boxfleet drain */
#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "lib/util/text.h"

static json_object *request_drain(struct admin *admin, const char *worker, const char *boot,
                                  struct error *err)
{
    AUTO_JS json_object *reply =
        admin_call(admin, SCRIPT_DRAIN, (const char *[]){worker, boot, NULL}, err);
    if (js_int(reply, "lease_ms", 1) > 0)
        return STEAL(reply);
    error_set(err, ERROR_SYSTEM,
              "worker %s has stopped answering: a scheduler will give its sessions to others",
              worker);
    return NULL;
}

/* Each poll repeats the request, since a Redis failover may lose it. */
static bool wait_for_exit(struct admin *admin, const char *worker, const char *boot,
                          struct error *err)
{
    for (;;) {
        AUTO_JS json_object *reply = request_drain(admin, worker, boot, err);
        if (!js_str(reply, "boot"))
            return reply;
        int64_t count = js_int(reply, "sessions", 0);
        AUTO_FREE char *what = mem_printf("worker %s is still draining, with %lld session%s",
                                          worker, (long long)count, text_plural(count));
        if (!admin_wait(admin, what, err))
            return false;
    }
}

int command_drain(struct invocation *call, struct error *err)
{
    if (js_len(call->words) != 1)
        return usage_error(err, "drain takes the id of one worker");
    const char *worker = js_str_at(call->words, 0);
    AUTO_ADMIN struct admin admin = {0};
    AUTO_JS json_object *reply = NULL;
    if (!admin_open(&admin, call, call->config.drain_sec + ADMIN_TIMEOUT_SEC, err) ||
        !(reply = request_drain(&admin, worker, "", err)))
        return EXIT_FAILURE;
    if (!js_str(reply, "boot")) {
        error_set(err, ERROR_NOT_FOUND, "there is no worker %s: `boxfleet status` lists them",
                  worker);
        return EXIT_FAILURE;
    }
    bool waits = !js_bool(call->options, "no_wait");
    if (waits && !wait_for_exit(&admin, worker, js_str(reply, "boot"), err))
        return EXIT_FAILURE;
    print_line("Worker %s %s.", worker, waits ? "has left" : "will drain");
    return EXIT_SUCCESS;
}
