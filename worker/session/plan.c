#include "worker/session/plan.h"

#include <sys/param.h>

static int64_t after(int64_t since_ms, double seconds)
{
    return since_ms && seconds > 0 ? since_ms + (int64_t)(seconds * 1000) : PLAN_NEVER;
}

static struct plan plan_timers(const struct session_facts *facts, int64_t overdue_ms)
{
    int64_t idle_ms = facts->has_parallel_job ? PLAN_NEVER : after(facts->used_ms, facts->idle_sec);
    int64_t save_ms = after(facts->unsaved_ms, facts->checkpoint_sec);
    if (facts->expiry_due_ms && facts->expiry_due_ms < MIN(idle_ms, save_ms))
        return (struct plan){MAINTENANCE_EXPIRE, facts->expiry_due_ms};
    if (idle_ms <= save_ms)
        return (struct plan){MAINTENANCE_IDLE_HIBERNATE, idle_ms};
    bool is_overdue = facts->now_ms >= overdue_ms;
    return (struct plan){is_overdue ? MAINTENANCE_OVERDUE_CHECKPOINT : MAINTENANCE_CHECKPOINT,
                         save_ms};
}

static struct plan plan_ignoring_backoff(const struct session_facts *facts)
{
    int64_t overdue_ms =
        facts->has_sandbox ? after(facts->unsaved_ms, 2 * facts->checkpoint_sec) : PLAN_NEVER;
    if (facts->job_is_waiting) /* a session that is never idle still gets its checkpoints */
        return (struct plan){MAINTENANCE_OVERDUE_CHECKPOINT, overdue_ms};
    if (!facts->is_loaded)
        return (struct plan){MAINTENANCE_LOAD};
    if (facts->has_parallel_job && !facts->has_sandbox)
        return (struct plan){MAINTENANCE_NONE, PLAN_NEVER};
    if (facts->is_draining && !facts->has_parallel_job)
        return (struct plan){MAINTENANCE_DRAIN};
    if (!facts->has_sandbox)
        return (struct plan){MAINTENANCE_LEAVE,
                             facts->used_ms + (int64_t)(facts->linger_sec * 1000)};
    if (!facts->is_connected)
        return (struct plan){MAINTENANCE_REATTACH};
    if (facts->must_yield && !facts->has_parallel_job)
        return (struct plan){MAINTENANCE_YIELD};
    if (facts->record_is_stale)
        return (struct plan){MAINTENANCE_SAVE_RECORD};
    return plan_timers(facts, overdue_ms);
}

struct plan plan_maintenance(const struct session_facts *facts)
{
    if (facts->ordered_job_has_begun)
        return (struct plan){MAINTENANCE_NONE, PLAN_NEVER};
    if (facts->is_loaded && facts->has_post_commit)
        return (struct plan){MAINTENANCE_POST_COMMIT};
    struct plan plan = plan_ignoring_backoff(facts);
    plan.at_ms = MAX(plan.at_ms, facts->backoff_until_ms);
    return plan;
}

/* A run that a guest may have started is joined before anything else is done, and a process request
 * waits for nothing but a connection. */
enum start plan_start(const struct job_facts *facts)
{
    bool is_new = !facts->was_sent;
    if (is_new && facts->follows_ordered_job && facts->is_ordered)
        return START_LATER;
    if (is_new && facts->is_cancelled && facts->is_loaded)
        return START_NEVER;
    if (is_new && !facts->is_process_request) {
        if (facts->follows_exclusive_job || (facts->may_end_sandbox && facts->others_are_in_guest))
            return START_LATER;
        /* Checkpoints fall between ordered jobs. */
        if (facts->task_is_exclusive ||
            (facts->is_ordered && facts->session_state == SESSION_MAINTAINING))
            return START_PREEMPT;
    }
    if (!facts->needs_task)
        return START_DIRECTLY;
    if (facts->session_state != SESSION_IDLE)
        return START_PREEMPT;
    return is_new && facts->others_await_recovery ? START_LATER : START_TASK;
}
