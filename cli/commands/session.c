/* boxfleet session */
#include <stdio.h>
#include <string.h>

#include "cli/client/admin.h"
#include "cli/client/job_client.h"
#include "cli/common/output.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"

struct listing {
    json_object *rows;
    json_object *labels; /* that each must have */
    size_t limit;
    bool has_more;
};

static bool has_labels(const json_object *labels, const json_object *wanted)
{
    JS_EACH (label, wanted)
        if (!json_object_equal(js_get(labels, label.key), label.value))
            return false;
    return true;
}

static bool add_row(void *arg, json_object *found, struct error *err)
{
    static const char *const shown[] = {"tenant",        "session",       "state",   "profile",
                                        "worker",        "sandbox",       "job",     "queued",
                                        "checkpoint_at", "parallel_jobs", "ends_at", "paused"};
    (void)err;
    struct listing *listing = arg;
    if (!*js_str_or(found, "session", "")) /* a tenant's jobs without a session */
        return true;
    AUTO_JS json_object *labels = js_parse(js_bytes(js_get(found, "labels")));
    if (!has_labels(labels, listing->labels))
        return true;
    listing->has_more = js_len(listing->rows) == listing->limit;
    if (listing->has_more)
        return false;
    char time[TIMESTAMP_SIZE];
    json_object *row = js_push_object(listing->rows);
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        js_copy_member(row, found, shown[i]);
    if (labels)
        js_set(row, "labels", STEAL(labels));
    js_set_str(row, "used_at", timestamp_format(time, js_int(found, "used_ms", 0)));
    return true;
}

static bool list_sessions(struct admin *admin, const struct invocation *call, struct error *err)
{
    const char *tenant = js_get(call->options, "tenant") ? option_tenant(call, err) : "";
    AUTO_JS json_object *all = json_object_new_object();
    AUTO_JS json_object *labels = json_object_new_object();
    struct listing listing = {js_array(all, "sessions"), labels};
    if (!tenant || !option_pairs(call, "label", labels, err) ||
        !option_limit(call, &listing.limit, err) ||
        !admin_each_session(admin, tenant, add_row, &listing, err))
        return false;
    js_set_bool(all, "more", listing.has_more);
    if (js_bool(call->options, "json")) {
        print_json(all);
        return true;
    }
    for (size_t i = 0; i < js_len(listing.rows); i++) {
        json_object *row = js_at(listing.rows, i);
        js_set_int(row, "parallel", (int64_t)js_len(js_get(row, "parallel_jobs")));
        if (js_bool(row, "paused"))
            js_set_str(row, "state", "paused");
    }
    print_table(listing.rows,
                COLUMNS({"TENANT", "tenant"}, {"SESSION", "session"}, {"STATE", "state"},
                        {"PROFILE", "profile"}, {"WORKER", "worker"}, {"QUEUED", "queued"},
                        {"PARALLEL", "parallel"}, {"LAST USED", "used_at"}, {"JOB", "job"}));
    if (listing.has_more)
        print_line("There are more: give --tenant, or a higher --limit.");
    return true;
}

static bool kill_session(struct admin *admin, const struct invocation *call, struct error *err)
{
    char token[17];
    const char *tenant = option_tenant(call, err);
    const char *session = js_str_at(call->words, 1);
    bool deletes = js_bool(call->options, "delete");
    const char *op = deletes ? "close" : "hibernate";
    token_make(token, sizeof token);
    AUTO_REPLY struct session_kill_reply reply = {0};
    if (!tenant || !admin_kill_session(admin, tenant, session, op, token, &reply, err))
        return false;
    bool was_known = reply.known;
    long long cancelled = reply.cancelled;
    if (!was_known && !deletes)
        return error_set(err, ERROR_NOT_FOUND,
                         "tenant %s has no session %s: `boxfleet session list` shows them", tenant,
                         session);

    while (!reply.outcome)
        if (!admin_wait(admin, "its jobs are cancelled, but no worker has ended it yet", err) ||
            !admin_kill_session(admin, tenant, session, op, token, &reply, err))
            return false;
    if (!admin_check_outcome(&reply, err))
        return error_prefix(err, "%lld jobs were cancelled, but the session did not %s", cancelled,
                            op);
    if (was_known)
        print_line("Session %s is %s. Jobs cancelled: %lld.", session,
                   deletes ? "deleted" : "hibernated", cancelled);
    else
        print_line("Redis knew no session %s. Any workspace that the store had of it is deleted.",
                   session);
    return true;
}

/* Anything but the two words is a list of hosts. */
static void add_network(json_object *job, const char *network)
{
    if (text_in(network, (const char *[]){"none", "open", NULL})) {
        js_set_str(job, "network", network);
        return;
    }
    json_object *hosts = js_array(js_object(job, "network"), "allow");
    AUTO_FREE char *list = mem_strdup(network);
    for (char *rest = list, *host; (host = strsep(&rest, ","));)
        js_push_str(hosts, host);
}

static bool add_choices(json_object *job, const struct invocation *call, struct error *err)
{
    static const char *const copied[] = {"image",        "cpus",       "memory_mb", "pids",
                                         "workspace_mb", "ttl_sec",    "reset",     "min_ttl_sec",
                                         "on_ttl",       "auto_resume"};
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        js_copy_member(job, call->options, copied[i]);
    if (js_get(call->options, "network"))
        add_network(job, js_str(call->options, "network"));
    return (!js_get(call->options, "env") ||
            option_pairs(call, "env", js_object(job, "env"), err)) &&
           (!js_get(call->options, "label") ||
            option_pairs(call, "label", js_object(job, "labels"), err));
}

/* Sends a `configure`, `pause` or `resume` job. */
static bool change_session(const struct invocation *call, const char *op, struct error *err)
{
    AUTO_CLIENT struct client *client = client_open(call, err);
    if (!client)
        return false;
    AUTO_JS json_object *job = client_new_job(client, "session", op);
    js_set_str(job, "session", js_str_at(call->words, 1));
    bool configures = text_equal(op, "configure");
    if (!configures)
        js_set_bool(job, "must_exist", true);
    const char *action = configures                ? "configuring"
                         : text_equal(op, "pause") ? "pausing"
                                                   : "resuming";
    AUTO_JS json_object *result =
        add_choices(job, call, err) ? client_run_job(client, job, action, err) : NULL;
    if (!result)
        return false;
    result_log_warnings(result);
    if (js_bool(call->options, "json")) {
        print_json(result);
        return true;
    }
    AUTO_BUF struct buf text = {0};
    format_fields(&text, js_str_at(call->words, 1), js_get(result, "session_info"));
    fputs(buf_text(&text), stdout);
    return true;
}

int command_session(struct invocation *call, struct error *err)
{
    const char *verb = js_str_at(call->words, 0);
    struct bytes name = bytes_of(js_str_at(call->words, 1));
    bool lists = text_equal(verb, "list") && js_len(call->words) == 1;
    bool changes = text_in(verb, (const char *[]){"configure", "pause", "resume", NULL});
    if (!lists && !((changes || text_equal(verb, "kill")) && js_len(call->words) == 2))
        return usage_error(err, "session takes \"list\", or \"kill\", \"configure\", \"pause\" or "
                                "\"resume\" and one session");
    if (!lists && (!name.len || !utf8_valid(name)))
        return usage_error(err, "a session's name is UTF-8, and not empty");
    if (changes)
        return change_session(call, verb, err) ? EXIT_SUCCESS : EXIT_FAILURE;
    AUTO_ADMIN struct admin admin = {0};
    bool done = admin_open(&admin, call, ADMIN_TIMEOUT_SEC, err) &&
                (lists ? list_sessions(&admin, call, err) : kill_session(&admin, call, err));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
