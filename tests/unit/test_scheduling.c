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

#define SESSION_OF(...) (&(struct placement){"t:s", __VA_ARGS__})

START_TEST(sessions_spread_by_share_of_capacity)
{
    struct worker_load workers[] = {{"small", "default", 2, 0, ""},
                                    {"large", "gpu,default", 6, 0, ""}};
    for (int i = 0; i < 4; i++)
        ck_assert_ptr_nonnull(placement_pick(workers, 2, SESSION_OF("default")));
    ck_assert_int_eq(workers[0].sessions, 1);
    ck_assert_int_eq(workers[1].sessions, 3);
}
END_TEST

START_TEST(a_worker_needs_the_profile_and_room)
{
    struct worker_load workers[] = {{"a", "gpu-large,xgpu", 9, 0, ""},
                                    {"b", "default,gpu", 1, 0, ""}};
    ck_assert_str_eq(placement_pick(workers, 2, SESSION_OF("gpu"))->id, "b");
    ck_assert_ptr_null(placement_pick(workers, 2, SESSION_OF("gpu")));
    ck_assert_ptr_null(placement_pick(workers, 0, SESSION_OF("gpu")));

    ck_assert_str_eq(placement_pick(&workers[1], 1, SESSION_OF(ANY_PROFILE))->id, "b");
    ck_assert_int_eq(workers[1].sessions, 1);
}
END_TEST

static struct worker_load sized_worker(const char *id, int64_t cpus, int64_t memory_mb)
{
    return (struct worker_load){id,
                                "default",
                                100,
                                .weights = "other:1:1,default:1000:512",
                                .millicpus = 2000 * cpus,
                                .max_millicpus = 1000 * cpus,
                                .memory_mb = memory_mb,
                                .max_memory_mb = memory_mb};
}

START_TEST(a_session_needs_its_cpu_and_memory)
{
    struct worker_load workers[] = {sized_worker("small", 1, 1024), sized_worker("large", 4, 4096)};
    ck_assert_str_eq(placement_pick(workers, 2, SESSION_OF("default", .millicpus = 2000))->id,
                     "large");
    ck_assert_str_eq(placement_pick(workers, 2, SESSION_OF("default", .memory_mb = 3584))->id,
                     "large");
    ck_assert_ptr_null(placement_pick(workers, 2, SESSION_OF("default", .memory_mb = 1025)));
    for (int i = 0; i < 2; i++)
        ck_assert_str_eq(placement_pick(workers, 2, SESSION_OF("default"))->id, "small");
    ck_assert_ptr_null(placement_pick(workers, 2, SESSION_OF("default")));
    ck_assert_ptr_nonnull(placement_pick(workers, 2, SESSION_OF("default", .is_weightless = true)));
}
END_TEST

START_TEST(a_worker_smaller_than_its_profile_takes_one_session_unless_it_is_reserved)
{
    struct worker_load worker = sized_worker("tiny", 1, 256);
    worker.reserved_for = "t:other";
    ck_assert_ptr_null(placement_pick(&worker, 1, SESSION_OF("default")));
    worker.reserved_for = "t:s";
    ck_assert_ptr_nonnull(placement_pick(&worker, 1, SESSION_OF("default")));
    ck_assert_ptr_null(placement_pick(&worker, 1, SESSION_OF("default")));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_commit_stops_at_the_first_unfinished_job);
    tcase_add_test(tests, the_prefix_is_the_lowest_mark_after_any_steps);
    tcase_add_test(tests, twenty_stuck_tenants_leave_room_for_the_next);
    tcase_add_test(tests, sessions_spread_by_share_of_capacity);
    tcase_add_test(tests, a_worker_needs_the_profile_and_room);
    tcase_add_test(tests, a_session_needs_its_cpu_and_memory);
    tcase_add_test(tests,
                   a_worker_smaller_than_its_profile_takes_one_session_unless_it_is_reserved);
}
