#include "scheduler/offsets.h"
#include "scheduler/placement.h"
#include "tests/unit/unit.h"

START_TEST(a_commit_stops_at_the_first_unfinished_job)
{
    struct offsets offsets;
    struct offset_mark marks[3];
    offsets_init(&offsets);
    ck_assert_int_eq(offsets_prefix(&offsets), -1);
    offsets_open(&offsets, &marks[0], 10);
    offsets_open(&offsets, &marks[1], 11);
    offsets_open(&offsets, &marks[2], 15); /* after a gap */

    offsets_close(&offsets, &marks[1]);
    ck_assert_int_eq(offsets_prefix(&offsets), 10);
    offsets_close(&offsets, &marks[0]);
    ck_assert_int_eq(offsets_prefix(&offsets), 15);
    offsets_close(&offsets, &marks[2]);
    ck_assert_int_eq(offsets_prefix(&offsets), 16);
}
END_TEST

START_TEST(sessions_spread_by_share_of_capacity)
{
    struct candidate workers[] = {{"small", "default", 2, 0}, {"large", "gpu,default", 6, 0}};
    for (int i = 0; i < 4; i++)
        ck_assert_ptr_nonnull(placement_pick(workers, 2, "default"));
    ck_assert_int_eq(workers[0].sessions, 1);
    ck_assert_int_eq(workers[1].sessions, 3);
}
END_TEST

START_TEST(a_worker_needs_the_profile_and_room)
{
    struct candidate workers[] = {{"a", "gpu-large,xgpu", 9, 0}, {"b", "default,gpu", 1, 0}};
    ck_assert_str_eq(placement_pick(workers, 2, "gpu")->id, "b");
    ck_assert_ptr_null(placement_pick(workers, 2, "gpu"));
    ck_assert_ptr_null(placement_pick(workers, 0, "gpu"));

    ck_assert_str_eq(placement_pick(&workers[1], 1, ANY_PROFILE)->id, "b");
    ck_assert_int_eq(workers[1].sessions, 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_commit_stops_at_the_first_unfinished_job);
    tcase_add_test(tests, sessions_spread_by_share_of_capacity);
    tcase_add_test(tests, a_worker_needs_the_profile_and_room);
}
