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

static void on_placed(void *arg, const redisReply *reply)
{
    CRASH_POINT("placed");
    if (reply)
        end_round(arg, !reply_failed(reply) && reply_int(reply) == 1);
}

static void on_survey(void *arg, const redisReply *reply)
{
    struct scheduler *scheduler = arg;
    if (!reply)
        return;
    const redisReply *workers = reply_at(reply, 0);
    const redisReply *sessions = reply_at(reply, 1);
    size_t count = reply_count(workers);
    AUTO_FREE struct candidate *candidates = mem_alloc(count * sizeof *candidates);
    for (size_t i = 0; i < count; i++) {
        const redisReply *worker = reply_at(workers, i);
        candidates[i] =
            (struct candidate){reply_text(reply_at(worker, 0)), reply_text(reply_at(worker, 1)),
                               reply_int(reply_at(worker, 2)), reply_int(reply_at(worker, 3))};
    }

    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_PLACE);
    size_t empty_count = command.count;
    for (size_t i = 0; i < reply_count(sessions); i++) {
        const char *profile = reply_text(reply_at(reply_at(sessions, i), 1));
        const struct candidate *worker = placement_pick(candidates, count, profile);
        if (!worker)
            continue;
        command_add(&command, reply_bytes(reply_at(reply_at(sessions, i), 0)));
        command_add_text(&command, profile);
        command_add_text(&command, worker->id);
    }
    if (command.count > empty_count) {
        CRASH_POINT("surveyed");
        redis_send(scheduler->daemon.redis, &command, on_placed, scheduler);
    } else {
        buf_free(&command.words);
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
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_SURVEY);
    command_add_int(&command, (int64_t)(scheduler->daemon.config->no_worker_sec * 1000));
    command_add_int(&command, (int64_t)(scheduler->daemon.config->turn_sec * 1000));
    redis_send(scheduler->daemon.redis, &command, on_survey, scheduler);
}
