#include <string.h>

#include "lib/util/text.h"
#include "worker/backend/container.h"
#include "worker/backend/kubernetes/merge.h"
#include "worker/backend/kubernetes/pod.h"

static json_object *find_condition(json_object *status, const char *type, const char *value)
{
    json_object *conditions = js_get(status, "conditions");
    for (size_t i = 0; i < js_len(conditions); i++) {
        json_object *condition = js_at(conditions, i);
        if (text_equal(js_str(condition, "type"), type) &&
            text_equal(js_str(condition, "status"), value))
            return condition;
    }
    return NULL;
}

/* A container's latest termination state, or NULL. */
static json_object *ending_of(json_object *container)
{
    json_object *now = js_get(js_get(container, "state"), "terminated");
    return now ? now : js_get(js_get(container, "lastState"), "terminated");
}

static void say_ending(json_object *container, struct exit_info *exit_info)
{
    json_object *ending = ending_of(container);
    const char *name = js_str_or(container, "name", "");
    const char *words = js_str_or(ending, "message", "");
    exit_info->has_ended = ending;
    if (text_equal(js_str(ending, "reason"), "OOMKilled")) {
        exit_info->ran_out_of_memory = true;
        finding_say(exit_info, "its container \"%s\" ran out of memory", name);
    } else if (ending) {
        bool lacks_guest = text_equal(name, "guest") && strstr(words, "not found");
        finding_say(exit_info, "its container \"%s\" ended with status %lld%s%.700s%s", name,
                    (long long)js_int(ending, "exitCode", 0), *words ? ", saying: " : "", words,
                    lacks_guest ? ": guest_image needs boxfleet-guest on its PATH" : "");
    }
}

static bool is_over(json_object *pod, struct exit_info *exit_info)
{
    json_object *status = js_get(pod, "status");
    json_object *disruption = find_condition(status, "DisruptionTarget", "True");
    bool has_ended =
        text_in(js_str_or(status, "phase", ""), (const char *[]){"Failed", "Succeeded", NULL});
    bool is_deleted = js_get(js_get(pod, "metadata"), "deletionTimestamp");
    if (!has_ended && !is_deleted)
        return false;
    if (text_equal(js_str(status, "reason"), "Evicted"))
        finding_say(exit_info, "it was evicted: %s", js_str_or(status, "message", ""));
    else if (disruption)
        finding_say(exit_info, "it was evicted: %s", js_str_or(disruption, "message", ""));
    else if (is_deleted)
        finding_say(exit_info, "its pod was deleted");
    else if (js_str(status, "message"))
        finding_say(exit_info, "its pod failed: %s", js_str(status, "message"));
    else
        say_ending(merge_find(js_get(status, "containerStatuses"), POD_CONTAINER), exit_info);
    return true;
}

static enum pod_state judge_container(json_object *container, struct exit_info *exit_info)
{
    static const char *const image_faults[] = {"ErrImagePull", "ImagePullBackOff",
                                               "ErrImageNeverPull", "InvalidImageName", NULL};
    json_object *state = js_get(container, "state");
    const char *reason = js_str_or(js_get(state, "waiting"), "reason", "");
    const char *message = js_str_or(js_get(state, "waiting"), "message", "");
    if (text_in(reason, image_faults)) {
        finding_say(exit_info,
                    "the node cannot get the image %.200s (%s: %.600s): check its name, \"pull\", "
                    "and imagePullSecrets in pod_template",
                    js_str_or(container, "image", ""), reason, message);
        return POD_FAILING;
    }
    if (js_int(ending_of(container), "exitCode", 0)) {
        say_ending(container, exit_info);
        return js_get(state, "running") ? POD_RUNNING : POD_FAILING;
    }
    if (*message)
        finding_say(exit_info, "%s: %s", reason, message);
    return js_get(state, "running") ? POD_RUNNING : POD_STARTING;
}

enum pod_state pod_judge(json_object *pod, struct exit_info *exit_info)
{
    exit_info->is_gone = is_over(pod, exit_info);
    if (exit_info->is_gone)
        return POD_GONE;
    json_object *status = js_get(pod, "status");
    json_object *unscheduled = find_condition(status, "PodScheduled", "False");
    if (unscheduled) {
        finding_say(exit_info,
                    "no node takes it (%.800s): add nodes, or ask for less in the profile or its "
                    "pod_template",
                    js_str_or(unscheduled, "message", ""));
        return POD_STARTING;
    }
    json_object *helpers = js_get(status, "initContainerStatuses");
    bool is_initialized = find_condition(status, "Initialized", "True");
    for (size_t i = 0; !is_initialized && i < js_len(helpers); i++)
        if (judge_container(js_at(helpers, i), exit_info) == POD_FAILING)
            return POD_FAILING;
    return judge_container(merge_find(js_get(status, "containerStatuses"), POD_CONTAINER),
                           exit_info);
}
