/* boxfleet drain */
#include "cli/client/admin.h"
#include "lib/util/text.h"

static json_object *ask_to_drain(struct console *console, const char *worker, const char *boot,
                                 struct error *err)
{
    AUTO_JS json_object *reply =
        console_ask(console, SCRIPT_DRAIN, (const char *[]){worker, boot, NULL}, err);
    if (js_int(reply, "lease_ms", 1) > 0)
        return STEAL(reply);
    error_set(err, ERROR_SYSTEM,
              "worker %s has stopped answering: a scheduler will give its sessions to others",
              worker);
    return NULL;
}

/* It asks again each time, as a failover of Redis may lose the request. */
static bool await_departure(struct console *console, const char *worker, const char *boot,
                            struct error *err)
{
    for (;;) {
        AUTO_JS json_object *reply = ask_to_drain(console, worker, boot, err);
        if (!js_str(reply, "boot"))
            return reply;
        int64_t count = js_int(reply, "sessions", 0);
        AUTO_FREE char *what = mem_printf("worker %s is still draining, with %lld session%s",
                                          worker, (long long)count, text_plural(count));
        if (!console_pause(console, what, err))
            return false;
    }
}

int command_drain(struct invocation *call, struct error *err)
{
    if (js_len(call->words) != 1)
        return usage_error(err, "drain takes the id of one worker");
    const char *worker = js_str_at(call->words, 0);
    AUTO_CONSOLE struct console console = {0};
    AUTO_JS json_object *reply = NULL;
    if (!console_open(&console, call, call->config.drain_sec + USUAL_TIMEOUT_SEC, err) ||
        !(reply = ask_to_drain(&console, worker, "", err)))
        return EXIT_FAILURE;
    if (!js_str(reply, "boot")) {
        error_set(err, ERROR_NOT_FOUND, "there is no worker %s: `boxfleet status` lists them",
                  worker);
        return EXIT_FAILURE;
    }
    bool waits = !js_bool(call->options, "no_wait");
    if (waits && !await_departure(&console, worker, js_str(reply, "boot"), err))
        return EXIT_FAILURE;
    print_line("Worker %s %s.", worker, waits ? "has left" : "will drain");
    return EXIT_SUCCESS;
}
