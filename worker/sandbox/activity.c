#include "worker/sandbox/activity.h"

#include "lib/util/token.h"

static bool has_named_process(const struct process_reply *list)
{
    for (size_t i = 0; i < js_len(list->processes); i++)
        if (process_state_read(js_at(list->processes, i)).running)
            return true;
    return list->recently_ended;
}

bool activity_check(struct context *context, struct sandbox *sandbox, int64_t window_ms,
                    enum activity *activity, struct error *err)
{
    *activity = ACTIVITY_UNKNOWN;
    char run[17];
    AUTO_JS json_object *request =
        process_request_write(&(struct process_request){.action = "list", .window_ms = window_ms});
    AUTO_JS json_object *reply =
        guest_call(context, sandbox,
                   GUEST_REQUEST(exec, .run = token_make(run, sizeof run), .transient = true,
                                 .process_request = request),
                   err);
    if (!reply)
        return false;
    struct process_reply list = process_reply_read(reply);
    *activity = has_named_process(&list)          ? ACTIVITY_NAMED_PROCESS
                : list.working || list.background ? ACTIVITY_BACKGROUND
                                                  : ACTIVITY_NONE;
    if (*activity != ACTIVITY_BACKGROUND || list.working)
        return true;

    /* Creating, renaming and removing files shows in no counter, so the workspace is scanned. */
    AUTO_JS json_object *scan =
        guest_call(context, sandbox, GUEST_REQUEST(modified, .window_ms = window_ms), err);
    if (scan && !modified_reply_read(scan).modified)
        *activity = ACTIVITY_NONE;
    return scan;
}
