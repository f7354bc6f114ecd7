#include <string.h>

#include "lib/obs/metrics.h"
#include "tests/unit/unit.h"

static struct histogram histogram;

START_TEST(a_duration_is_in_a_bucket_at_most_five_percent_wide)
{
    for (int64_t us = 1; us < 1000000000000; us += us / 97 + 1) {
        histogram = (struct histogram){0};
        histogram_add(&histogram, us);
        size_t bucket = 0;
        while (!histogram.counts[bucket])
            bucket++;
        int64_t low = histogram_bound_us(bucket - 1);
        int64_t high = histogram_bound_us(bucket);
        ck_assert(low < us && us <= high);
        ck_assert(high - low == 1 || (high - low) * 20 <= low);
    }
}

START_TEST(an_exported_bucket_includes_its_bound_and_nothing_above)
{
    const int64_t durations_us[] = {0, 2500, 2501, 3600000000, 3600000001, INT64_MAX / 2};
    for (size_t i = 0; i < COUNT_OF(durations_us); i++)
        histogram_add(&histogram, durations_us[i]);
    AUTO_BUF struct buf out = {0};
    metric_histogram(metric_begin(&out, "histogram", "h", "Help."), &histogram, "a=\"b\"");
    const char *lines[] = {"\"0.001\"} 1\n", "\"0.0025\"} 2\n", "\"0.005\"} 3\n", "\"3600\"} 4\n",
                           "\"+Inf\"} 6\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        ck_assert_msg(strstr(buf_text(&out), lines[i]), "%s is missing", lines[i]);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_duration_is_in_a_bucket_at_most_five_percent_wide);
    tcase_add_test(tests, an_exported_bucket_includes_its_bound_and_nothing_above);
}
