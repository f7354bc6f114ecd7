#include "gateway/e2b/control/template.h"

#include <string.h>

#include "gateway/e2b/control/sandbox.h"

#define E2B_PROFILE "e2b"
#define UNKNOWN_PROFILE "field \"profile\" names no profile" /* see scheduler/inbox.c */

struct template_name template_name_of(const char *given)
{
    struct template_name name = {0};
    size_t len = strlen(given) - (text_ends(given, SNAPSHOT_TAG) ? strlen(SNAPSHOT_TAG) : 0);
    if (len <= WORD_MAX)
        memcpy(name.text, given, len);
    return text_is_word(name.text) ? name : (struct template_name){0};
}

static bool is_sdk_default(const char *name)
{
    return text_equal(name, "base") || text_equal(name, "code-interpreter-v1");
}

static void add_profile(struct template_sources *sources, const struct api_key *key,
                        const char *name)
{
    if (e2b_key_has_profile(key, name))
        sources->items[sources->count++] = (struct template_source){template_name_of(name), false};
}

struct template_sources template_sources_of(const struct api_key *key, const char *given)
{
    struct template_sources sources = {0};
    struct template_source snapshot = {template_name_of(given), true};
    const char *name = snapshot.name.text;
    bool has_tag = text_ends(given, SNAPSHOT_TAG);
    if (!*name)
        return sources;
    if (has_tag)
        sources.items[sources.count++] = snapshot;
    add_profile(&sources, key, name);
    if (is_sdk_default(name))
        add_profile(&sources, key, E2B_PROFILE);
    else if (!has_tag)
        sources.items[sources.count++] = snapshot;
    return sources;
}

bool template_source_is_missing(const struct template_source *source, const json_object *result)
{
    if (source->is_snapshot)
        return e2b_error_of(result) == ERROR_NOT_FOUND;
    return e2b_error_of(result) == ERROR_INVALID_JOB &&
           text_starts(js_str_or(js_get(result, "error"), "message", ""), UNKNOWN_PROFILE);
}

char *template_explain_missing(const struct api_key *key, const char *given)
{
    if (is_sdk_default(given) && e2b_key_has_profile(key, E2B_PROFILE))
        return mem_printf("template '%s' not found: the fleet has no profile \"" E2B_PROFILE
                          "\". Set the chart's e2b.enabled, or add the profile of "
                          "examples/e2b/boxfleet.yaml to the workers' config",
                          given);
    return mem_printf("template '%s' not found: it is no snapshot, and no profile of the fleet%s%s",
                      given, key->profiles ? " among this key's, " : "",
                      key->profiles ? js_text(key->profiles).data : "");
}

/* Were a user to configure that session, it could only be narrower than its profile. */
json_object *template_profile_job(const struct e2b_call *call, const char *profile)
{
    json_object *job = e2b_job(call, "session", "status");
    js_remove(job, "must_exist");
    js_setf(job, "session", "e2b.profile.%s", profile);
    js_set_str(job, "profile", profile);
    return job;
}

json_object *template_snapshots_job(const struct e2b_call *call, const char *cursor)
{
    json_object *job = e2b_job(call, "snapshot", "list");
    js_set_str(job, "cursor", cursor);
    return job;
}

/* The cursor is the last word that sorts before the name. */
json_object *template_snapshot_job(const struct e2b_call *call, const struct template_name *name)
{
    struct template_name before = *name;
    size_t last = strlen(before.text) - 1;
    do
        before.text[last]--;
    while (before.text[last] && !text_is_word(before.text));
    if (before.text[last])
        memset(before.text + last + 1, 'z', WORD_MAX - last - 1);
    json_object *job = template_snapshots_job(call, before.text);
    js_set_int(job, "limit", 1);
    return job;
}
