#include "scheduler/incidents.h"

#include <stdio.h>

#include "lib/obs/metrics.h"
#include "lib/util/clock.h"

#define MINUTE_MS 60000LL

const struct incident_type incident_types[INCIDENT_KINDS] = {
    [INCIDENT_JOBS_LOST] = {"jobs_lost", "kafka", 60 * MINUTE_MS},
    [INCIDENT_READ_FAILED] = {"read_failed", "kafka", 15 * MINUTE_MS},
    [INCIDENT_UNDELIVERED] = {"undelivered", "results", 15 * MINUTE_MS},
    [INCIDENT_UNREADABLE] = {"unreadable", "results", MINUTE_MS},
    [INCIDENT_REFUSED] = {"refused", "results", MINUTE_MS},
};

void incidents_add(struct incidents *incidents, enum incident_kind kind, const char *format, ...)
{
    struct incident *incident = &incidents->of_kind[kind];
    incident->count++;
    incident->shown_until_ms = clock_ms() + incident_types[kind].shown_ms;
    FORMAT_VARARGS(message, format);
    snprintf(incident->message, sizeof incident->message, "%s", message);
}

size_t incidents_recent(const struct incidents *incidents, struct recent_incident *recent)
{
    size_t count = 0;
    for (size_t kind = 0; kind < INCIDENT_KINDS; kind++) {
        const struct incident *incident = &incidents->of_kind[kind];
        int64_t left_ms = incident->shown_until_ms - clock_ms();
        if (left_ms > 0)
            recent[count++] = (struct recent_incident){
                .kind = incident_types[kind].name, .ttl_ms = left_ms, .message = incident->message};
    }
    return count;
}

void incidents_write_metrics(const struct incidents *incidents, struct buf *out)
{
    struct metric metric =
        metric_begin(out, "counter", "boxfleet_incidents_total",
                     "Times that something was dropped, refused or could not be delivered.");
    for (size_t kind = 0; kind < INCIDENT_KINDS; kind++)
        metric_sample(metric, (double)incidents->of_kind[kind].count, "kind=\"%s\"",
                      incident_types[kind].name);
}
