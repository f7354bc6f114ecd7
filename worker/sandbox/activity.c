#include "worker/sandbox/activity.h"

#include "lib/obs/log.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/lifecycle.h"

#define MAX_TRIES 3

static json_object *ask(struct work *work, json_object *request, int64_t window_ms)
{
    js_set_int(request, "window_ms", window_ms);
    struct error err = {ERROR_CHANNEL_LOST};
    for (int tries = 0; tries < MAX_TRIES && err.code == ERROR_CHANNEL_LOST; tries++) {
        if (!upkeep_mend(work))
            return json_object_new_object();
        json_object *reply = guest_ask(work, request, &err);
        if (reply)
            return reply;
    }
    if (!work->session->dropped)
        log_warning("the sandbox is kept, as it is not known to be idle: %s", err.message);
    return NULL;
}

enum activity idle_check(struct work *work, double window_sec)
{
    int64_t window_ms = (int64_t)(window_sec * 1000);
    AUTO_JS json_object *list = request_new("process");
    js_set_str(list, "action", "list");
    AUTO_JS json_object *reply = ask(work, list, window_ms);
    if (!reply)
        return ACTIVITY_UNKNOWN;

    const json_object *named = js_get(reply, "processes");
    bool has_named = js_bool(reply, "recently_ended");
    for (size_t i = 0; i < js_len(named); i++)
        has_named |= js_bool(js_at(named, i), "running");
    if (has_named)
        return ACTIVITY_NAMED_PROCESS;
    if (js_bool(reply, "working"))
        return ACTIVITY_BACKGROUND;
    if (!js_int(reply, "background", 0))
        return ACTIVITY_NONE;

    /* Creating, renaming and removing files shows in no counter, so the workspace is scanned. */
    AUTO_JS json_object *scan = request_new("modified");
    AUTO_JS json_object *found = ask(work, scan, window_ms);
    return !found || js_bool(found, "modified") ? ACTIVITY_BACKGROUND : ACTIVITY_NONE;
}
