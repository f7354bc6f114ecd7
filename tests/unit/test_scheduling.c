#include "scheduler/budget.h"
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
    offsets.next = 16;

    offsets_close(&offsets, &marks[1]);
    ck_assert_int_eq(offsets_prefix(&offsets), 10);
    offsets_close(&offsets, &marks[0]);
    ck_assert_int_eq(offsets_prefix(&offsets), 15);
    offsets_close(&offsets, &marks[2]);
    ck_assert_int_eq(offsets_prefix(&offsets), 16);
    offsets_free(&offsets);
}
END_TEST

START_TEST(the_prefix_is_the_lowest_mark_after_any_steps)
{
    enum { MARKS = 100, END = 1000 };
    struct offsets offsets;
    struct offset_mark marks[MARKS];
    bool is_open[MARKS] = {0};
    unsigned seed = 1;
    offsets_init(&offsets);
    offsets.next = END;
    for (int step = 0; step < 20000; step++) {
        int i = rand_r(&seed) % MARKS;
        int offset = rand_r(&seed) % END;
        if (!is_open[i])
            offsets_open(&offsets, &marks[i], offset);
        else if (offset % 2)
            offsets_move(&offsets, &marks[i], offset);
        else
            offsets_close(&offsets, &marks[i]);
        is_open[i] = !is_open[i] || offset % 2;
        if (step % 500 == 0) {
            offsets_rewind(&offsets, offset);
            ck_assert_int_le(offsets_prefix(&offsets), offset);
            offsets.next = END;
        }

        int64_t lowest = END;
        for (int j = 0; j < MARKS; j++)
            lowest = is_open[j] ? MIN(lowest, marks[j].offset) : lowest;
        ck_assert_int_eq(offsets_prefix(&offsets), lowest);
    }
    offsets_free(&offsets);
}
END_TEST

START_TEST(twenty_stuck_tenants_leave_room_for_the_next)
{
    const double job = 1.0 / 512; /* 1 MiB of the default budget */
    double total = 0;
    for (int tenant = 0; tenant < 20; tenant++) {
        int jobs = 0;
        for (; fair_share_allows(SHARE_TENANT, jobs * job, total); jobs++)
            total += job;
        ck_assert_int_gt(jobs, 0);
        ck_assert(total < 1);
    }
}
END_TEST

START_TEST(sessions_spread_by_share_of_capacity)
{
    struct worker_load workers[] = {{"small", "default", 2, 0}, {"large", "gpu,default", 6, 0}};
    for (int i = 0; i < 4; i++)
        ck_assert_ptr_nonnull(placement_pick(workers, 2, "default"));
    ck_assert_int_eq(workers[0].sessions, 1);
    ck_assert_int_eq(workers[1].sessions, 3);
}
END_TEST

START_TEST(a_worker_needs_the_profile_and_room)
{
    struct worker_load workers[] = {{"a", "gpu-large,xgpu", 9, 0}, {"b", "default,gpu", 1, 0}};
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
    tcase_add_test(tests, the_prefix_is_the_lowest_mark_after_any_steps);
    tcase_add_test(tests, twenty_stuck_tenants_leave_room_for_the_next);
    tcase_add_test(tests, sessions_spread_by_share_of_capacity);
    tcase_add_test(tests, a_worker_needs_the_profile_and_room);
}
