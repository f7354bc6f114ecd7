/* Assigns waiting sessions to workers: one script lists both, placement_pick chooses, and another
 * script does a compare-and-set. Schedulers may race, and the loser's choice is ignored. */
#include "lib/util/fault.h"
#include "scheduler/internal.h"
#include "scheduler/placement.h"

static void end_round(struct scheduler *scheduler, bool again)
{
    bool must_rerun = again || scheduler->placement == PLACEMENT_MUST_RERUN;
    scheduler->placement = PLACEMENT_IDLE;
    if (must_rerun)
        placement_request(scheduler);
}

static void on_placed(void *arg, const struct placement_apply_reply *reply)
{
    CRASH_POINT("placed");
    if (reply->verdict != SCRIPT_ABANDONED)
        end_round(arg, reply->has_waiting);
}

static void on_scanned(void *arg, const struct placement_scan_reply *reply)
{
    struct scheduler *scheduler = arg;
    if (reply->verdict == SCRIPT_ABANDONED)
        return;
    AUTO_FREE struct placement *chosen = mem_alloc(reply->sessions.count * sizeof *chosen);
    size_t count = 0;
    for (size_t i = 0; i < reply->sessions.count; i++) {
        chosen[count] = reply->sessions.items[i];
        const struct worker_load *worker =
            placement_pick(reply->workers.items, reply->workers.count, &chosen[count]);
        if (worker)
            chosen[count++].worker = worker->id;
    }
    if (count) {
        CRASH_POINT("surveyed");
        struct placement_apply_args args = {.placements = {chosen, count}};
        script_send(scheduler->daemon.redis, script_placement_apply(&args, on_placed, scheduler));
    } else {
        end_round(scheduler, false);
    }
}

void placement_request(struct scheduler *scheduler)
{
    ASSERT_ON_LOOP();
    if (scheduler->placement != PLACEMENT_IDLE) {
        scheduler->placement = PLACEMENT_MUST_RERUN;
        return;
    }
    scheduler->placement = PLACEMENT_RUNNING;
    const struct config *config = scheduler->daemon.config;
    struct placement_scan_args args = {.no_worker_ms = (int64_t)(config->no_worker_sec * 1000),
                                       .turn_ms = (int64_t)(config->turn_sec * 1000)};
    script_send(scheduler->daemon.redis, script_placement_scan(&args, on_scanned, scheduler));
}
