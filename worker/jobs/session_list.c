/* The session job's list. */
#include "worker/jobs/port.h"
#include "worker/jobs/snapshot.h"

#define DEFAULT_PAGE 100
#define MAX_PAGE 1000
#define MAX_CURSOR_JSON (6 * 256 + 32) /* a session's name, with escapes */

static json_object *describe(const struct job_run *job, const struct found_session *found)
{
    char used_at[TIMESTAMP_SIZE];
    json_object *row = js_parse(bytes_of(found->info));
    js_set_str(row, "session", found->name);
    js_set_str(row, "used_at", timestamp_format(used_at, found->used_ms));
    AUTO_JS json_object *ports = js_parse(bytes_of(found->ports));
    struct error unused;
    if (js_len(ports) && job_may_use_profile(job, js_str(row, "profile"), "", &unused))
        js_set(row, "ports", ports_describe(job, ports));
    return row;
}

/* The cursor is the last name that the page before has looked at. */
static bool list_sessions(struct job_run *job, struct error *err)
{
    const struct session_list_job *spec = &job->spec.as.session_list;
    struct session_find_args args = {.tenant = job->context.subject.tenant,
                                     .after = spec->cursor,
                                     .limit =
                                         spec->limit ? MIN(spec->limit, MAX_PAGE) : DEFAULT_PAGE,
                                     .labels = spec->labels};
    AUTO_REPLY struct session_find_reply reply = {0};
    if (!script_wait(job->context.services->redis, script_session_find_into(&args, &reply), err))
        return error_reclassify(err, ERROR_NO_WORKER);
    if (reply.verdict != SCRIPT_OK)
        return error_set(err, ERROR_NO_WORKER,
                         "the fleet is recovering from a loss of Redis's data: send the job again "
                         "under a new id");
    struct page page = page_open(job, "sessions", args.limit);
    const struct found_session *found = reply.sessions.items;
    size_t done = 0;
    while (done < reply.sessions.count &&
           page_add(&page, describe(job, &found[done]), MAX_CURSOR_JSON))
        done++;
    const char *cursor = page.is_full && done ? found[done - 1].name : reply.last;
    if (cursor)
        js_set_str(job->outcome, "next_cursor", cursor);
    return page_check_progress(&page, err) || page_fail(&page, err);
}

const struct job_handler session_list_handler = {.perform = list_sessions,
                                                 .needs_no_profile = true};
