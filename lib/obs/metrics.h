/* Prometheus's text format, and histograms of durations. docs/monitoring.md lists the metrics.
 * Labels never contain users' text, so they need no escaping and their cardinality is bounded. */
#pragma once

#include "lib/util/buf.h"

/* Buckets are log-linear: each is at most 5% wide, and the last also holds all above 23 days. The
 * coarser buckets that Prometheus gets are sums of them. */
#define HISTOGRAM_BUCKETS 2001

/* Zero-initialise it. */
struct histogram {
    int64_t counts[HISTOGRAM_BUCKETS];
    int64_t sum_us;
};

void histogram_add(struct histogram *histogram, int64_t us);

/* The longest duration in a bucket. */
int64_t histogram_bound_us(size_t bucket);

/* A metric whose HELP and TYPE lines are written. Write its samples before beginning another. */
struct metric {
    struct buf *out;
    const char *name;
};

/* `kind` is counter, gauge or histogram. */
struct metric metric_begin(struct buf *out, const char *kind, const char *name, const char *help);

/* `labels` is a printf format for the text between the braces. An empty histogram is omitted. */
void metric_sample(struct metric metric, double value, const char *labels, ...) PRINTF_LIKE(3, 4);
void metric_histogram(struct metric metric, const struct histogram *histogram, const char *labels,
                      ...) PRINTF_LIKE(3, 4);

/* These write a complete metric without labels. */
void metric_gauge(struct buf *out, const char *name, double value, const char *help);
void metric_counter(struct buf *out, const char *name, double value, const char *help);
