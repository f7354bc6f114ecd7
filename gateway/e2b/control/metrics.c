/* A sandbox's use of CPU, memory and disk. */
#include <math.h>

#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"
#include "lib/util/timestamp.h"

struct period {
    int64_t start_sec;
    int64_t end_sec;
};

static void describe(const json_object *sample, int64_t at_sec, json_object *out)
{
    js_set_str(out, "timestamp", js_str(sample, "at"));
    js_set_int(out, "timestampUnix", at_sec);
    js_set_int(out, "cpuCount", (int64_t)ceil(js_number(sample, "cpus", 0)));
    js_set(out, "cpuUsedPct", json_object_new_double(js_number(sample, "cpu_percent", 0)));
    js_set_int(out, "memUsed", js_int(sample, "memory_bytes", 0));
    js_set_int(out, "memCache", js_int(sample, "memory_cache_bytes", 0));
    js_set_int(out, "memTotal", js_int(sample, "memory_limit_bytes", 0));
    js_set_int(out, "diskUsed", js_int(sample, "disk_bytes", 0));
    js_set_int(out, "diskTotal", js_int(sample, "disk_limit_bytes", 0));
}

static void on_samples(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    const struct period *period = call->state;
    const json_object *samples = js_get(result, "samples");
    AUTO_JS json_object *metrics = json_object_new_array();
    for (size_t i = 0; i < js_len(samples); i++) {
        int64_t at_ms;
        if (timestamp_parse(js_str_or(js_at(samples, i), "at", ""), &at_ms) &&
            at_ms / 1000 >= period->start_sec && at_ms / 1000 <= period->end_sec)
            describe(js_at(samples, i), at_ms / 1000, js_push_object(metrics));
    }
    e2b_reply(call, HTTP_OK, metrics);
}

static void on_found(struct e2b_call *call, json_object *result)
{
    if (e2b_found(call, result))
        e2b_send(call, e2b_job(call, "session", "metrics"), on_samples);
}

void e2b_get_metrics(struct e2b_call *call)
{
    struct period *period = mem_alloc(sizeof *period);
    *period = (struct period){.end_sec = INT64_MAX};
    call->state = period;
    call->free_state = free;
    if (e2b_query_number(call, "start", &period->start_sec) &&
        e2b_query_number(call, "end", &period->end_sec))
        e2b_find(call, on_found);
}
