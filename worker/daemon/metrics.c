#include "worker/daemon/metrics.h"

#include "lib/obs/metrics.h"
#include "lib/util/clock.h"
#include "proto/job_shapes.h"
#include "worker/daemon/probes.h"
#include "worker/sandbox/warm_pool.h"

enum { QUEUED, STAGED, RAN, TOTAL, PHASES };
static const char *const phase_names[] = {"queued", "staged", "ran", "total"};

/* The history's buckets are finer than Prometheus's: each doubling of a duration has STEPS of them,
 * so a bucket's middle is within about 3% of all that it holds. They end at 50 days. */
enum { STEP_BITS = 4, STEPS = 1 << STEP_BITS, MAX_BITS = 42 };
enum { FINE_BUCKETS = (MAX_BITS - STEP_BITS + 1) * STEPS };

struct meter {
    struct histogram phases[MAX_JOB_TYPES][TOTAL];
    uint32_t recent[PHASES][FINE_BUCKETS]; /* what Redis has not been told */
    int64_t staged_bytes;
    _Atomic int64_t takeovers;
    _Atomic int64_t checkpoints[2]; /* failed, and saved */
};

struct meter *meter_new(void)
{
    return mem_alloc(sizeof(struct meter));
}

static size_t fine_bucket(int64_t us)
{
    uint64_t held = (uint64_t)MIN(MAX(us, 0), (1LL << MAX_BITS) - 1);
    size_t shift = (size_t)(63 - __builtin_clzll(held | STEPS) - STEP_BITS);
    return shift * STEPS + (held >> shift);
}

static long long fine_bucket_start_us(size_t bucket)
{
    return (long long)(bucket < STEPS ? bucket
                                      : (uint64_t)(STEPS + bucket % STEPS) << (bucket / STEPS - 1));
}

void meter_count_job(const struct work *work)
{
    struct meter *meter = work->worker->meter;
    size_t type = job_type_number(js_str(work->job, "type"));
    const int64_t us[] = {work->queued_us, work->staged_us, work->ran_us};
    for (size_t phase = 0; phase < TOTAL; phase++) {
        histogram_add(&meter->phases[type][phase], us[phase]);
        meter->recent[phase][fine_bucket(us[phase])]++;
    }
    meter->recent[TOTAL][fine_bucket(us[QUEUED] + us[STAGED] + us[RAN])]++;
    meter->staged_bytes += work->staged_bytes;
}

void meter_count_takeover(struct meter *meter)
{
    meter->takeovers++;
}

void meter_count_checkpoint(struct meter *meter, bool is_saved)
{
    meter->checkpoints[is_saved]++;
}

json_object *meter_take_latencies(struct meter *meter)
{
    json_object *counts = json_object_new_object();
    for (size_t phase = 0; phase < PHASES; phase++) {
        for (size_t i = 0; i < FINE_BUCKETS; i++) {
            if (!meter->recent[phase][i])
                continue;
            AUTO_FREE char *bucket =
                mem_printf("%s %lld %lld", phase_names[phase], fine_bucket_start_us(i),
                           fine_bucket_start_us(i + 1) - 1);
            js_set_int(counts, bucket, meter->recent[phase][i]);
            meter->recent[phase][i] = 0;
        }
    }
    return counts;
}

/* A task may own a session's sandbox, so these go by the fields that Redis last got. */
static bool has_field(const struct session *session, const char *name)
{
    return *js_str_or(session->told, name, "");
}

static bool gets_checkpoints(const struct session *session)
{
    const struct profile *profile =
        config_profile(session->worker->config, js_str(session->told, "profile"));
    return has_field(session, "life") && profile && profile->checkpoint_sec > 0;
}

int64_t meter_unsaved_ms(const struct worker *worker)
{
    int64_t longest_ms = 0;
    int64_t now_ms = clock_ms();
    MAP_EACH (item, &worker->sessions) {
        const struct session *session = item.value;
        int64_t since_ms = session->unsaved_ms;
        if (since_ms && now_ms - since_ms > longest_ms && gets_checkpoints(session))
            longest_ms = now_ms - since_ms;
    }
    return longest_ms;
}

static void write_sandboxes(const struct worker *worker, struct buf *out)
{
    enum { WARM, STARTING, BUSY, TENDING, IDLE, STATES };
    static const char *const names[] = {"warm", "starting", "busy", "tending", "idle"};
    size_t counts[STATES] = {[WARM] = spares_ready(worker->spares)};
    MAP_EACH (item, &worker->sessions) {
        const struct session *session = item.value;
        if (has_field(session, "sandbox"))
            counts[!has_field(session, "life")         ? STARTING
                   : session->state == SESSION_IDLE    ? IDLE
                   : session->state == SESSION_TENDING ? TENDING
                                                       : BUSY]++;
    }
    struct metric metric =
        metric_begin(out, "gauge", "boxfleet_sandboxes", "This worker's sandboxes.");
    for (size_t state = 0; state < STATES; state++)
        metric_sample(metric, (double)counts[state], "state=\"%s\"", names[state]);
}

void meter_write_metrics(const struct worker *worker, struct buf *out)
{
    const struct meter *meter = worker->meter;
    struct metric phases = metric_begin(out, "histogram", "boxfleet_job_phase_seconds",
                                        "The phases of jobs, as in their results' timings_ms.");
    for (size_t type = 0; job_type_name(type); type++)
        for (size_t phase = 0; phase < TOTAL; phase++)
            metric_histogram(phases, &meter->phases[type][phase], "type=\"%s\",phase=\"%s\"",
                             job_type_name(type), phase_names[phase]);
    metric_gauge(out, "boxfleet_jobs_running", (double)worker->running,
                 "Jobs that this worker has started and not finished.");
    write_sandboxes(worker, out);
    metric_gauge(out, "boxfleet_sandbox_capacity",
                 probes_any_site_is_available(worker) ? (double)worker->config->capacity : 0,
                 "The most sandboxes that this worker takes on.");
    metric_counter(out, "boxfleet_staged_bytes_total", (double)meter->staged_bytes,
                   "Bytes of skills that were sent into sandboxes.");
    metric_counter(out, "boxfleet_takeovers_total", (double)meter->takeovers,
                   "Running sandboxes that this worker took over from another.");
    struct metric checkpoints =
        metric_begin(out, "counter", "boxfleet_checkpoints_total", "Attempts to save a workspace.");
    metric_sample(checkpoints, (double)meter->checkpoints[true], "result=\"saved\"");
    metric_sample(checkpoints, (double)meter->checkpoints[false], "result=\"failed\"");
    metric_gauge(out, "boxfleet_checkpoint_age_seconds", (double)meter_unsaved_ms(worker) / 1000,
                 "The age of the oldest change to a workspace that no checkpoint has.");
}
