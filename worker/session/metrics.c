/* What a worker counts and times, for /metrics and for the fleet's history in Redis. */
#include "lib/obs/metrics.h"
#include "lib/util/clock.h"
#include "worker/session/private.h"

enum { QUEUED, STAGED, RAN, TOTAL, PHASES };
static const char *const phase_names[] = {"queued", "staged", "ran", "total"};

struct session_metrics {
    struct histogram phases[MAX_JOB_TYPES][TOTAL];
    struct histogram recent[PHASES]; /* since the last heartbeat */
    int64_t staged_bytes;
    _Atomic int64_t takeovers;
    _Atomic int64_t checkpoints[2]; /* failed, and saved */
};

struct session_metrics *metrics_new(void)
{
    return mem_alloc(sizeof(struct session_metrics));
}

void metrics_count_job(const struct job_run *job)
{
    struct session_metrics *metrics = job->session->all->metrics;
    size_t type = job_type_number(job->spec.common.type);
    const int64_t us[] = {job->queued_us, job->staged_us, job->ran_us};
    for (size_t phase = 0; phase < TOTAL; phase++) {
        histogram_add(&metrics->phases[type][phase], us[phase]);
        histogram_add(&metrics->recent[phase], us[phase]);
    }
    histogram_add(&metrics->recent[TOTAL], us[QUEUED] + us[STAGED] + us[RAN]);
    metrics->staged_bytes += job->staged_bytes;
}

void metrics_count_takeover(struct session_metrics *metrics)
{
    metrics->takeovers++;
}

void metrics_count_checkpoint(struct session_metrics *metrics, bool is_saved)
{
    metrics->checkpoints[is_saved]++;
}

json_object *sessions_take_latencies(struct sessions *sessions)
{
    struct session_metrics *metrics = sessions->metrics;
    json_object *counts = json_object_new_object();
    for (size_t phase = 0; phase < PHASES; phase++) {
        for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
            if (!metrics->recent[phase].counts[i])
                continue;
            AUTO_FREE char *bucket = mem_printf("%s %lld %lld", phase_names[phase],
                                                i ? (long long)histogram_bound_us(i - 1) + 1 : 0,
                                                (long long)histogram_bound_us(i));
            js_set_int(counts, bucket, metrics->recent[phase].counts[i]);
            metrics->recent[phase].counts[i] = 0;
        }
    }
    return counts;
}

/* A task may own a session's sandbox, so these go by the fields that Redis last got. */
static bool is_set(const char *field)
{
    return field && *field;
}

static bool is_busy(const struct session *session)
{
    const struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link)
        if (job->began_us && !job_is_request(job))
            return true;
    return false;
}

static bool gets_checkpoints(const struct session *session)
{
    struct session_fields stored = session_fields_read(session->stored);
    const struct profile *profile = config_profile(session->services->config, stored.profile);
    return is_set(stored.guest_instance) && profile && profile->checkpoint_sec > 0;
}

int64_t sessions_unsaved_ms(const struct sessions *sessions)
{
    int64_t longest_ms = 0;
    int64_t now_ms = clock_ms();
    MAP_EACH (item, &sessions->by_key) {
        const struct session *session = item.value;
        int64_t since_ms = session->unsaved_ms;
        if (since_ms && now_ms - since_ms > longest_ms && gets_checkpoints(session))
            longest_ms = now_ms - since_ms;
    }
    return longest_ms;
}

static void write_sandboxes(const struct sessions *sessions, struct buf *out)
{
    enum { WARM, STARTING, BUSY, TENDING, IDLE, STATES };
    static const char *const names[] = {"warm", "starting", "busy", "tending", "idle"};
    size_t counts[STATES] = {[WARM] = warm_pool_ready_count(sessions->warm_pool)};
    MAP_EACH (item, &sessions->by_key) {
        const struct session *session = item.value;
        struct session_fields stored = session_fields_read(session->stored);
        if (is_set(stored.sandbox))
            counts[!is_set(stored.guest_instance)          ? STARTING
                   : session->state == SESSION_MAINTAINING ? TENDING
                   : is_busy(session)                      ? BUSY
                                                           : IDLE]++;
    }
    struct metric metric =
        metric_begin(out, "gauge", "boxfleet_sandboxes", "This worker's sandboxes.");
    for (size_t state = 0; state < STATES; state++)
        metric_sample(metric, (double)counts[state], "state=\"%s\"", names[state]);
}

void sessions_write_metrics(const struct sessions *sessions, struct buf *out)
{
    const struct session_metrics *metrics = sessions->metrics;
    struct metric phases = metric_begin(out, "histogram", "boxfleet_job_phase_seconds",
                                        "The phases of jobs, as in their results' timings_ms.");
    for (size_t type = 0; job_type_name(type); type++)
        for (size_t phase = 0; phase < TOTAL; phase++)
            metric_histogram(phases, &metrics->phases[type][phase], "type=\"%s\",phase=\"%s\"",
                             job_type_name(type), phase_names[phase]);
    metric_gauge(out, "boxfleet_jobs_running", (double)sessions->running_jobs,
                 "Jobs that this worker has started and not finished.");
    write_sandboxes(sessions, out);
    metric_counter(out, "boxfleet_staged_bytes_total", (double)metrics->staged_bytes,
                   "Bytes of skills that were sent into sandboxes.");
    metric_counter(out, "boxfleet_takeovers_total", (double)metrics->takeovers,
                   "Running sandboxes that this worker took over from another.");
    struct metric checkpoints =
        metric_begin(out, "counter", "boxfleet_checkpoints_total", "Attempts to save a workspace.");
    metric_sample(checkpoints, (double)metrics->checkpoints[true], "result=\"saved\"");
    metric_sample(checkpoints, (double)metrics->checkpoints[false], "result=\"failed\"");
    metric_gauge(out, "boxfleet_checkpoint_age_seconds",
                 (double)sessions_unsaved_ms(sessions) / 1000,
                 "The age of the oldest change to a workspace that is not saved.");
}
