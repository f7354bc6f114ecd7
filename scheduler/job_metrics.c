#include "scheduler/job_metrics.h"

#include "lib/obs/log.h"
#include "lib/obs/metrics.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/job_types.h"

#define X(...) +1
enum { CODES = 1 ERROR_LIST(X) }; /* ERROR_NONE stands for a job that completed */
#undef X

struct job_metrics {
    int64_t jobs[MAX_JOB_TYPES][CODES];
    struct histogram durations[MAX_JOB_TYPES];
    int64_t replays;
    int64_t unreadable;
};

struct job_metrics *job_metrics_new(void)
{
    return mem_alloc(sizeof(struct job_metrics));
}

static const char *status_of(enum error_code code)
{
    return !code ? "completed" : error_status(code) ? error_status(code) : "failed";
}

static bool is_fleet_failure(enum error_code code)
{
    return text_equal(status_of(code), "failed") || text_equal(status_of(code), "lost");
}

/* As opposed to a job that the sandbox or the catalog turned down, such as for a missing file. */
static bool is_rejection(enum error_code code)
{
    return code == ERROR_INVALID_JOB || code == ERROR_TOO_LARGE || code == ERROR_ID_CONFLICT ||
           code == ERROR_QUOTA_EXCEEDED || code == ERROR_TENANT_SUSPENDED || code == ERROR_EXPIRED;
}

void job_metrics_observe(struct job_metrics *metrics, struct incidents *incidents,
                         const struct pending_record *pending, struct bytes outcome, bool replayed)
{
    const struct envelope *job = &pending->envelope;
    LOG_ABOUT((struct log_subject){job->tenant, job->session, job->id, job->traceparent});
    if (replayed) {
        metrics->replays++;
        log_debug("answered again with the first result");
        return;
    }
    /* Fast path: nearly all outcomes have this prefix, and need no parsing. */
    AUTO_JS json_object *parsed =
        text_starts(outcome.data, "{\"status\":\"completed\"") ? NULL : js_parse(outcome);
    const json_object *cause = js_get(parsed, "error");
    enum error_code code = cause ? error_from_name(js_str(cause, "code")) : ERROR_NONE;
    size_t type = job_type_number(job->type);
    int64_t took_us = clock_us() - pending->read_us;
    metrics->jobs[type][code]++;
    histogram_add(&metrics->durations[type], took_us);
    if (!job->id && code != ERROR_ID_CONFLICT) {
        metrics->unreadable++;
        incidents_add(incidents, INCIDENT_UNREADABLE,
                      "A record on %s was no job: `boxfleet dead list` shows it.",
                      pending->partition->topic);
    } else if (is_rejection(code)) {
        incidents_add(incidents, INCIDENT_REFUSED,
                      "A job of tenant %s was rejected with %s in the last minute.", job->tenant,
                      error_name(code));
    }

    if (code)
        log_write(is_fleet_failure(code) ? LOG_WARNING : LOG_DEBUG, "%s job %s (%s): %s",
                  job_type_name(type), status_of(code), error_name(code),
                  js_str_or(cause, "message", ""));
    else
        log_debug("%s job completed in %.1f ms", job_type_name(type), (double)took_us / 1000);
}

void job_metrics_write(const struct job_metrics *metrics, struct buf *out)
{
    struct metric jobs =
        metric_begin(out, "counter", "boxfleet_jobs_total", "Jobs that were given a result.");
    /* Prometheus would miss the first failure in a series that did not start at 0. */
    for (size_t type = 0; job_type_name(type); type++)
        for (size_t code = 0; code < CODES; code++)
            if (metrics->jobs[type][code] || !code ||
                (error_status(code) && is_fleet_failure(code)))
                metric_sample(jobs, (double)metrics->jobs[type][code],
                              "type=\"%s\",status=\"%s\",code=\"%s\"", job_type_name(type),
                              status_of(code), code ? error_name(code) : "");

    struct metric durations = metric_begin(out, "histogram", "boxfleet_job_duration_seconds",
                                           "From reading a job to having its result.");
    for (size_t type = 0; job_type_name(type); type++)
        metric_histogram(durations, &metrics->durations[type], "type=\"%s\"", job_type_name(type));
    metric_counter(out, "boxfleet_jobs_replayed_total", (double)metrics->replays,
                   "Jobs that were sent again, and got their first result.");
    metric_counter(out, "boxfleet_records_unreadable_total", (double)metrics->unreadable,
                   "Records without a readable id, which went to the dead topic.");
}
