/* boxfleet status */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/fleet.h"
#include "cli/table.h"

static size_t print_daemons(json_object *daemons, const char *const *columns,
                            const char *const *keys)
{
    size_t alive = 0;
    AUTO_JS json_object *rows = json_object_new_array();
    for (size_t i = 0; i < js_len(daemons); i++) {
        json_object *daemon = js_copy(js_at(daemons, i));
        alive += js_bool(daemon, "alive");
        if (!js_bool(daemon, "alive"))
            js_set_str(daemon, "state", "silent");
        else if (!js_str(daemon, "state"))
            js_set_str(daemon, "state", js_int(daemon, "paused", 0) ? "paused" : "ready");
        json_object_array_add(rows, daemon);
    }
    if (js_len(rows)) {
        table_print(rows, columns, keys);
        putchar('\n');
    }
    return alive;
}

static void print_status(json_object *status)
{
    static const char *const counters[] = {"admitted", "completed", "timed_out", "cancelled",
                                           "rejected", "failed",    "lost"};
    size_t schedulers = print_daemons(
        js_get(status, "schedulers"),
        (const char *[]){"SCHEDULER", "STATE", "HOST", "PID", "LAG", "PARTITIONS", NULL},
        (const char *[]){"id", "state", "host", "pid", "lag", "partitions"});
    size_t workers = print_daemons(js_get(status, "workers"),
                                   (const char *[]){"WORKER", "STATE", "HOST", "PID", "SESSIONS",
                                                    "CAPACITY", "RUNNING", "PROFILES", NULL},
                                   (const char *[]){"id", "state", "host", "pid", "sessions",
                                                    "capacity", "running", "profiles"});
    json_object *sessions = js_get(status, "sessions");
    printf("Sessions: %lld known, %lld waiting for a worker\nJobs:",
           (long long)js_int(sessions, "known", 0), (long long)js_int(sessions, "waiting", 0));
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        printf("%s %lld %s", i ? "," : "",
               (long long)js_int(js_get(status, "stats"), counters[i], 0), counters[i]);
    putchar('\n');
    if (!schedulers)
        puts("No scheduler is running, so jobs wait in Kafka: start `boxfleet scheduler`.");
    if (!workers)
        puts("No worker is running, so jobs will fail: start `boxfleet worker`.");
}

static void on_status(void *arg, const redisReply *reply)
{
    *(json_object **)arg = fleet_status(reply);
}

int command_status(struct invocation *call, struct error *err)
{
    if (js_len(call->words))
        return usage_error(err, "status takes no arguments");
    AUTO_INQUIRY struct inquiry inquiry = {0};
    AUTO_JS json_object *status = NULL;
    if (!inquiry_open(&inquiry, &call->config, err))
        return EXIT_FAILURE;
    struct command command = redis_script(inquiry.redis, SCRIPT_STATUS);
    if (!inquiry_ask(&inquiry, &command, on_status, &status, err))
        return EXIT_FAILURE;
    if (js_bool(call->options, "json"))
        puts(js_text(status).data);
    else
        print_status(status);
    return EXIT_SUCCESS;
}
