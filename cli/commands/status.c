/* boxfleet status */
#include <stdio.h>
#include <unistd.h>

#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "cli/view/view.h"
#include "lib/config/fleets.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

#define WATCH_MS 1000
#define TREND_MS 300000

static void print_daemons(json_object *daemons, const struct column *columns)
{
    AUTO_JS json_object *rows = json_object_new_array();
    for (size_t i = 0; i < js_len(daemons); i++) {
        json_object *daemon = js_copy(js_at(daemons, i));
        if (!js_bool(daemon, "alive"))
            js_set_str(daemon, "state", "silent");
        else if (!js_str(daemon, "state"))
            js_set_str(daemon, "state", js_int(daemon, "paused", 0) ? "paused" : "ready");
        json_object_array_add(rows, daemon);
    }
    if (js_len(rows)) {
        print_table(rows, columns);
        putchar('\n');
    }
}

static void print_counts(json_object *status)
{
    static const char *const counters[] = {"admitted", "completed", "timed_out", "cancelled",
                                           "rejected", "failed",    "lost"};
    print_daemons(js_get(status, "gateways"),
                  COLUMNS({"GATEWAY", "id"}, {"STATE", "state"}, {"HOST", "host"}, {"PID", "pid"},
                          {"CONNECTIONS", "connections"}, {"REQUESTS", "requests"},
                          {"ADDRESS", "address"}));
    print_daemons(js_get(status, "schedulers"),
                  COLUMNS({"SCHEDULER", "id"}, {"STATE", "state"}, {"HOST", "host"}, {"PID", "pid"},
                          {"LAG", "lag"}, {"PARTITIONS", "partitions"}));
    print_daemons(js_get(status, "workers"),
                  COLUMNS({"WORKER", "id"}, {"STATE", "state"}, {"HOST", "host"}, {"PID", "pid"},
                          {"SESSIONS", "sessions"}, {"CAPACITY", "capacity"},
                          {"RUNNING", "running"}, {"WARM", "warm"}, {"PROFILES", "profiles"}));
    json_object *sessions = js_get(status, "sessions");
    json_object *jobs = js_get(status, "jobs");
    printf("Sessions: %lld known, %lld waiting for a worker, %lld orphaned\n",
           (long long)js_int(sessions, "known", 0), (long long)js_int(sessions, "waiting", 0),
           (long long)js_int(sessions, "orphaned", 0));
    printf("Jobs now: %lld running, %lld queued, the oldest for %.0f s\nJobs so far:",
           (long long)js_int(jobs, "running", 0), (long long)js_int(jobs, "queued", 0),
           js_number(jobs, "oldest_queued_ms", 0) / 1000);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        printf("%s %lld %s", i ? "," : "",
               (long long)js_int(js_get(status, "stats"), counters[i], 0), counters[i]);
    putchar('\n');
    AUTO_BUF struct buf suspended = {0};
    for (size_t i = 0; i < js_len(js_get(status, "suspended")); i++)
        buf_add_item(&suspended, js_str_at(js_get(status, "suspended"), i));
    if (suspended.len)
        printf("Suspended tenants: %s\n", buf_text(&suspended));
}

static void print_level(const char *level, const char *message)
{
    bool has_colour = log_may_colour(STDOUT_FILENO);
    if (has_colour)
        printf("\033[%dm", text_equal(level, "ok") ? 32 : text_equal(level, "warning") ? 33 : 31);
    printf("%s%s: ", level, has_colour ? "\033[m" : "");
    print_line("%s", message);
}

static void print_health(const json_object *status)
{
    json_object *problems = js_get(status, "problems");
    putchar('\n');
    for (size_t i = 0; i < js_len(problems); i++)
        print_level(js_str(js_at(problems, i), "level"), js_str(js_at(problems, i), "message"));
    if (!js_len(problems))
        print_level("ok", "The fleet is healthy.");
}

static double rate_at(const json_object *history, size_t index)
{
    json_object *before = js_at(history, index - 1);
    json_object *sample = js_at(history, index);
    return 1000 * MAX(js_number(sample, "admitted", 0) - js_number(before, "admitted", 0), 0) /
           MAX(js_number(sample, "at_ms", 0) - js_number(before, "at_ms", 0), 1);
}

static double latency_at(const json_object *history, size_t index)
{
    return js_number(js_at(history, index), "total_p95_ms", 0);
}

static void print_trend(const char *name, const json_object *history,
                        double (*value_at)(const json_object *, size_t))
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const size_t top = COUNT_OF(bars) - 1;
    double peak = 0;
    if (js_len(history) < 2)
        return;
    for (size_t i = 1; i < js_len(history); i++)
        peak = MAX(peak, value_at(history, i));
    printf("%-7s %9.1f  ", name, value_at(history, js_len(history) - 1));
    for (size_t i = 1; i < js_len(history); i++)
        fputs(bars[peak > 0 ? (size_t)((double)top * value_at(history, i) / peak) : 0], stdout);
    putchar('\n');
}

static bool show(struct reader *reader, bool as_json, bool with_trends, struct error *err)
{
    AUTO_JS json_object *status = view_status(reader, err);
    AUTO_JS json_object *history = NULL;
    if (!status || (with_trends && !as_json &&
                    !(history = view_history(reader, js_int(status, "now_ms", 0) - TREND_MS, err))))
        return false;
    if (as_json) {
        print_json(status);
        return true;
    }
    AUTO_FREE char *others = fleet_list_others(reader->config);
    if (others)
        printf("The fleet %s. Use --fleet for %s.\n\n", fleet_name(reader->config), others);
    print_counts(status);
    print_trend("Jobs/s", history, rate_at);
    print_trend("p95 ms", history, latency_at);
    print_health(status);
    return true;
}

/* Runs until interrupted or stdout is closed. Each frame is one write, to avoid flicker. */
static void watch(struct reader *reader, bool as_json)
{
    static char frame[64 * KIB];
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    do {
        char now[TIMESTAMP_SIZE];
        struct error err;
        if (!as_json)
            printf("%sboxfleet at %.19sZ\n\n", isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n",
                   timestamp_format(now, clock_wall_ms()));
        if (!show(reader, as_json, true, &err)) {
            AUTO_JS json_object *failure = json_object_new_object();
            js_set_str(failure, "error", err.message);
            if (as_json)
                print_json(failure);
            else
                print_level("critical", err.message);
        }
        if (fflush(stdout) == 0)
            clock_sleep_ms(WATCH_MS);
    } while (!ferror(stdout));
}

int command_status(struct invocation *call, struct error *err)
{
    AUTO_READER struct reader reader = {&call->config};
    bool as_json = js_bool(call->options, "json");
    reader.redis = admin_connect(&call->config, err);
    if (!reader.redis)
        return EXIT_FAILURE;
    if (!js_bool(call->options, "watch"))
        return show(&reader, as_json, false, err) ? EXIT_SUCCESS : EXIT_FAILURE;
    watch(&reader, as_json);
    return EXIT_SUCCESS;
}
