#include "gateway/ports/directory.h"
#include "lib/util/clock.h"
#include "tests/unit/unit.h"

START_TEST(a_flood_of_refused_requests_gets_a_thousand_lookups_a_second)
{
    struct directory *directory = directory_new(NULL);
    int64_t first_second = clock_ms() / 1000;
    int allowed = 0;
    for (int i = 0; i < 100000; i++)
        allowed += directory_may_recheck(directory);
    int64_t seconds = clock_ms() / 1000 - first_second + 1;
    ck_assert_int_ge(allowed, 1000);
    ck_assert_int_le(allowed, 1000 * seconds);
    directory_free(directory);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_flood_of_refused_requests_gets_a_thousand_lookups_a_second);
}
