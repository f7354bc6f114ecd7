/* boxfleet snapshot */
#include "cli/commands/snapshot.h"

#include "cli/client/job_client.h"
#include "cli/common/output.h"
#include "lib/util/text.h"

static const char *argument(const struct invocation *call, size_t number)
{
    return js_str_at(call->words, number);
}

static json_object *run(struct client *client, json_object *job, const char *label,
                        struct error *err)
{
    json_object *result = client_run_job(client, job, label, err);
    result_log_warnings(result);
    if (!result && err->code == ERROR_SNAPSHOT_EXISTS)
        error_set(err, err->code, "%s (here: --replace)", err->message);
    return result;
}

/* With --json, prints the result and returns true. */
static bool print_as_json(const struct invocation *call, json_object *result)
{
    bool as_json = js_bool(call->options, "json");
    if (as_json)
        print_json(result);
    return as_json;
}

static bool save(struct client *client, const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "snapshot", "save");
    js_set_str(job, "name", argument(call, 1));
    js_copy_member(job, call->options, "replace");
    AUTO_JS json_object *result = run(client, job, "saving", err);
    if (result && !print_as_json(call, result))
        print_line("saved %s as %s", js_str_or(result, "snapshot", "the present state"),
                   argument(call, 1));
    return result;
}

static bool restore(struct client *client, const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "snapshot", "restore");
    js_set_str(job, "snapshot", argument(call, 1));
    AUTO_JS json_object *result = run(client, job, "restoring", err);
    if (result && !print_as_json(call, result))
        print_line("restored %s; to undo that, restore %s", argument(call, 1),
                   js_str_or(result, "previous_snapshot", ""));
    return result;
}

static bool purge(struct client *client, const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "snapshot", "purge");
    AUTO_JS json_object *result = run(client, job, "purging", err);
    if (result && !print_as_json(call, result))
        print_line("purged the history of %s but for %s", js_str(call->options, "session"),
                   js_str_or(result, "snapshot", "the present state"));
    return result;
}

static bool remove_name(struct client *client, const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "snapshot", "delete");
    js_set_str(job, "snapshot", argument(call, 1));
    AUTO_JS json_object *result = run(client, job, "removing", err);
    if (result)
        print_line("removed %s", argument(call, 1));
    return result;
}

static bool list(struct client *client, const struct invocation *call, struct error *err)
{
    size_t limit;
    if (!option_limit(call, &limit, err))
        return false;
    AUTO_JS json_object *all = json_object_new_object();
    json_object *rows = js_array(all, "snapshots");
    AUTO_FREE char *cursor = NULL;
    do {
        AUTO_JS json_object *job = client_new_job(client, "snapshot", "list");
        js_set_str(job, "cursor", cursor);
        js_set_int(job, "limit", (int64_t)(limit - js_len(rows)));
        AUTO_JS json_object *result = run(client, job, "listing", err);
        if (!result)
            return false;
        json_object *page = js_get(result, "snapshots");
        for (size_t i = 0; i < js_len(page); i++)
            json_object_array_add(rows, js_copy(js_at(page, i)));
        mem_set(&cursor, js_str(result, "next_cursor"));
    } while (cursor && js_len(rows) < limit);

    js_set_bool(all, "more", cursor);
    if (print_as_json(call, all))
        return true;
    const char *session = js_str(call->options, "session");
    if (session && !js_len(rows))
        print_line("%s has no snapshots: it is new or closed, or has changed no file.", session);
    else if (session)
        print_table(rows, COLUMNS({"ID", "id"}, {"SAVED", "at"}, {"ENTRIES", "entries"},
                                  {"BYTES", "bytes"}, {"JOB", "job"}));
    else
        print_table(rows,
                    COLUMNS({"NAME", "name"}, {"ID", "id"}, {"SAVED", "at"}, {"ENTRIES", "entries"},
                            {"BYTES", "bytes"}, {"SESSION", "session"}));
    if (cursor)
        print_line("There are more: give a higher --limit.");
    return true;
}

static bool diff(struct client *client, const struct invocation *call, struct error *err)
{
    AUTO_FREE char *cursor = NULL;
    do {
        AUTO_JS json_object *job = client_new_job(client, "snapshot", "diff");
        js_set_str(job, "from", argument(call, 1));
        js_set_str(job, "to", argument(call, 2));
        js_set_str(job, "cursor", cursor);
        AUTO_JS json_object *result = run(client, job, "comparing", err);
        if (!result)
            return false;
        json_object *changes = js_get(result, "changes");
        for (size_t i = 0; i < js_len(changes); i++) {
            json_object *change = js_at(changes, i);
            if (!print_as_json(call, change))
                print_line("%-7s %12lld  %s", js_str_or(change, "change", ""),
                           (long long)js_int(change, "size", 0), js_str_or(change, "path", ""));
        }
        mem_set(&cursor, js_str(result, "next_cursor"));
    } while (cursor);
    return true;
}

#define MAX_VERB_OPTIONS 5 /* with the terminating NULL */

static const struct verb {
    const char *name;
    const char *usage;
    size_t min_arguments;
    size_t max_arguments;
    bool needs_session;
    const char *options[MAX_VERB_OPTIONS]; /* besides --tenant */

    /* It has one of the two. */
    bool (*send_jobs)(struct client *client, const struct invocation *call, struct error *err);
    bool (*read_store)(const struct invocation *call, struct error *err);
} verbs[] = {
    {"save", "-s SESSION NAME", 1, 1, .needs_session = true,
     .options = {"session", "replace", "json", "wait"}, .send_jobs = save},
    {"restore", "-s SESSION SNAPSHOT", 1, 1, .needs_session = true,
     .options = {"session", "profile", "json", "wait"}, .send_jobs = restore},
    {"list", "[-s SESSION]", 0, 0, .options = {"session", "limit", "json", "wait"},
     .send_jobs = list},
    {"diff", "FROM TO", 2, 2, .options = {"json", "wait"}, .send_jobs = diff},
    {"rm", "NAME", 1, 1, .options = {"wait"}, .send_jobs = remove_name},
    {"purge", "-s SESSION", 0, 0, .needs_session = true, .options = {"session", "json", "wait"},
     .send_jobs = purge},
    {"export", "SNAPSHOT [FILE]", 1, 2, .read_store = snapshot_command_export},
    {"verify", "[SNAPSHOT]", 0, 1, .options = {"json"}, .read_store = snapshot_command_verify},
};

static int run_verb(const struct verb *verb, const struct invocation *call, struct error *err)
{
    static const char *const options[] = {"session", "profile", "replace", "limit", "json", "wait"};
    size_t count = js_len(call->words) - 1;
    if (count < verb->min_arguments || count > verb->max_arguments ||
        (verb->needs_session && !js_get(call->options, "session")))
        return usage_error(err, "give `snapshot %s %s`", verb->name, verb->usage);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (js_get(call->options, options[i]) && !text_in(options[i], verb->options))
            return usage_error(err, "--%s is not for `snapshot %s`", options[i], verb->name);
    if (verb->read_store)
        return verb->read_store(call, err) ? EXIT_SUCCESS : EXIT_FAILURE;
    AUTO_CLIENT struct client *client = option_tenant(call, err) ? client_open(call, err) : NULL;
    return client && verb->send_jobs(client, call, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_snapshot(struct invocation *call, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (text_equal(argument(call, 0), verbs[i].name))
            return run_verb(&verbs[i], call, err);
    return usage_error(err,
                       "snapshot takes save, restore, list, diff, rm, purge, export or verify");
}
