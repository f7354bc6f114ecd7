#include "lib/obs/metrics.h"

#define MS 1000LL
#define SEC (1000 * MS)

static const int64_t histogram_bounds_us[HISTOGRAM_BUCKETS - 1] = {
    100,     250,      500,      MS,       2500,      5 * MS,    10 * MS,
    25 * MS, 50 * MS,  100 * MS, 250 * MS, 500 * MS,  SEC,       2500 * MS,
    5 * SEC, 10 * SEC, 30 * SEC, 60 * SEC, 300 * SEC, 900 * SEC, 3600 * SEC};

void histogram_add(struct histogram *histogram, int64_t us)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(histogram_bounds_us) && us > histogram_bounds_us[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += MAX(us, 0);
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
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        AUTO_FREE char *bounded =
            i < COUNT_OF(histogram_bounds_us)
                ? mem_printf("%s,le=\"%g\"", text, (double)histogram_bounds_us[i] / SEC)
                : mem_printf("%s,le=\"+Inf\"", text);
        below += histogram->counts[i];
        write_sample(metric, "_bucket", bounded, (double)below);
    }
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
