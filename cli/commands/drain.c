/* boxfleet drain */
#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "lib/util/text.h"

static bool request_drain(struct admin *admin, const char *worker, const char *boot,
                          struct drain_reply *reply, struct error *err)
{
    if (!admin_call(admin,
                    script_drain_into(&(struct drain_args){.worker = worker, .boot = boot}, reply),
                    err))
        return false;
    if (reply->boot && reply->lease_ms <= 0)
        return error_set(
            err, ERROR_SYSTEM,
            "worker %s has stopped answering: a scheduler will give its sessions to others",
            worker);
    return true;
}

/* Each poll repeats the request, since a Redis failover may lose it. */
static bool wait_for_exit(struct admin *admin, const char *worker, const char *boot,
                          struct error *err)
{
    AUTO_REPLY struct drain_reply reply = {0};
    while (request_drain(admin, worker, boot, &reply, err)) {
        if (!reply.boot)
            return true;
        AUTO_FREE char *what =
            mem_printf("worker %s is still draining, with %lld session%s", worker,
                       (long long)reply.sessions, text_plural(reply.sessions));
        if (!admin_wait(admin, what, err))
            break;
    }
    return false;
}

int command_drain(struct invocation *call, struct error *err)
{
    if (js_len(call->words) != 1)
        return usage_error(err, "drain takes the id of one worker");
    const char *worker = js_str_at(call->words, 0);
    AUTO_ADMIN struct admin admin = {0};
    AUTO_REPLY struct drain_reply reply = {0};
    if (!admin_open(&admin, call, call->config.drain_sec + ADMIN_TIMEOUT_SEC, err) ||
        !request_drain(&admin, worker, NULL, &reply, err))
        return EXIT_FAILURE;
    if (!reply.boot) {
        error_set(err, ERROR_NOT_FOUND, "there is no worker %s: `boxfleet status` lists them",
                  worker);
        return EXIT_FAILURE;
    }
    bool waits = !js_bool(call->options, "no_wait");
    if (waits && !wait_for_exit(&admin, worker, reply.boot, err))
        return EXIT_FAILURE;
    print_line("Worker %s %s.", worker, waits ? "has left" : "will drain");
    return EXIT_SUCCESS;
}
