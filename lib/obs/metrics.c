#include "lib/obs/metrics.h"

#define MS 1000LL
#define SEC (1000 * MS)

/* A bucket's bound is one of the numbers from 21 to 200 times a power of ten, or below 21. */
#define MAX_MANTISSA 200
#define BUCKETS_PER_DECADE 180

/* Each is the bound of a bucket. */
static const int64_t exported_bounds_us[] = {
    100,     250,      500,      MS,       2500,      5 * MS,    10 * MS,
    25 * MS, 50 * MS,  100 * MS, 250 * MS, 500 * MS,  SEC,       2500 * MS,
    5 * SEC, 10 * SEC, 30 * SEC, 60 * SEC, 300 * SEC, 900 * SEC, 3600 * SEC};

void histogram_add(struct histogram *histogram, int64_t us)
{
    int64_t mantissa = MAX(us, 0);
    int64_t decade = 0;
    for (; mantissa > MAX_MANTISSA; decade++)
        mantissa = (mantissa - 1) / 10 + 1;
    histogram->counts[MIN(decade * BUCKETS_PER_DECADE + mantissa, HISTOGRAM_BUCKETS - 1)]++;
    histogram->sum_us += MAX(us, 0);
}

int64_t histogram_bound_us(size_t bucket)
{
    int64_t scale = 1;
    for (; bucket > MAX_MANTISSA; bucket -= BUCKETS_PER_DECADE)
        scale *= 10;
    return (int64_t)bucket * scale;
}

struct metric metric_begin(struct buf *out, const char *kind, const char *name, const char *help)
{
    buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind);
    return (struct metric){out, name};
}

static void write_sample(struct metric metric, const char *suffix, const char *labels, double value)
{
    buf_printf(metric.out, "%s%s", metric.name, suffix);
    if (labels)
        buf_printf(metric.out, "{%s}", labels);
    buf_printf(metric.out, " %.15g\n", value);
}

void metric_sample(struct metric metric, double value, const char *labels, ...)
{
    FORMAT_VARARGS(text, labels);
    write_sample(metric, "", text, value);
}

void metric_histogram(struct metric metric, const struct histogram *histogram, const char *labels,
                      ...)
{
    int64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->counts[i];
    if (!count)
        return;
    FORMAT_VARARGS(text, labels);

    int64_t below = 0;
    for (size_t i = 0, bucket = 0; i < COUNT_OF(exported_bounds_us); i++) {
        while (histogram_bound_us(bucket) <= exported_bounds_us[i])
            below += histogram->counts[bucket++];
        AUTO_FREE char *bounded =
            mem_printf("%s,le=\"%g\"", text, (double)exported_bounds_us[i] / SEC);
        write_sample(metric, "_bucket", bounded, (double)below);
    }
    AUTO_FREE char *unbounded = mem_printf("%s,le=\"+Inf\"", text);
    write_sample(metric, "_bucket", unbounded, (double)count);
    write_sample(metric, "_sum", text, (double)histogram->sum_us / SEC);
    write_sample(metric, "_count", text, (double)count);
}

void metric_gauge(struct buf *out, const char *name, double value, const char *help)
{
    write_sample(metric_begin(out, "gauge", name, help), "", NULL, value);
}

void metric_counter(struct buf *out, const char *name, double value, const char *help)
{
    write_sample(metric_begin(out, "counter", name, help), "", NULL, value);
}
