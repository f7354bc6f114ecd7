/* E2B's snapshots, which are the tenant's named snapshots. */
#include <string.h>

#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"
#include "gateway/e2b/control/template.h"
#include "lib/util/token.h"

#define UNNAMED_PREFIX "snapshot-"
#define UNNAMED_DIGITS 20

#define SNAPSHOT_REQUEST(F) F(TEXT, name, .max = 256) F(BOOL, memory)
MESSAGE(snapshot_request, SNAPSHOT_REQUEST)

static json_object *describe(const char *name)
{
    json_object *snapshot = json_object_new_object();
    js_setf(snapshot, "snapshotID", "%s" SNAPSHOT_TAG, name);
    js_pushf(js_array(snapshot, "names"), "%s" SNAPSHOT_TAG, name);
    return snapshot;
}

/* --- Creating and deleting --- */

static void on_saved(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    if (!js_bool(result, "ok")) {
        e2b_refuse(call, HTTP_INTERNAL_ERROR, "the sandbox's files cannot all be saved: %s",
                   js_str_at(js_get(result, "warnings"), 0));
        return;
    }
    AUTO_JS json_object *snapshot = describe(call->state);
    e2b_reply(call, HTTP_CREATED, snapshot);
}

static json_object *save_job(const struct e2b_call *call, bool replaces)
{
    json_object *job = e2b_job(call, "snapshot", "save");
    js_set_str(job, "name", call->state);
    js_set_bool(job, "replace", replaces);
    return job;
}

/* A name moves to the new snapshot. That needs a workspace, which any job in the sandbox makes. */
static void on_first_save(struct e2b_call *call, json_object *result)
{
    if (e2b_error_of(result) != ERROR_SNAPSHOT_EXISTS) {
        on_saved(call, result);
        return;
    }
    json_object *job = e2b_job(call, "file", "stat");
    js_set_str(job, "path", "/");
    if (e2b_send(call, job, NULL))
        e2b_send(call, save_job(call, true), on_saved);
}

static void on_found(struct e2b_call *call, json_object *result)
{
    const json_object *info = e2b_found(call, result);
    if (info)
        e2b_send(call, save_job(call, !text_equal(js_str(info, "state"), "new")), on_first_save);
}

void e2b_create_snapshot(struct e2b_call *call)
{
    if (!e2b_check_body(call, snapshot_request_fields()))
        return;
    const char *given = snapshot_request_read(call->body).name;
    char digits[UNNAMED_DIGITS + 1];
    char *name = given ? mem_strdup(template_name_of(given).text)
                       : mem_printf(UNNAMED_PREFIX "%s", token_make(digits, sizeof digits));
    call->state = name;
    call->free_state = free;
    if (*name)
        e2b_find(call, on_found);
    else
        e2b_refuse(call, HTTP_BAD_REQUEST,
                   "a snapshot's name is 1 to %d letters, digits, '_', '.' and '-'. Tags and "
                   "namespaces are not supported",
                   WORD_MAX);
}

void e2b_delete_snapshot(struct e2b_call *call)
{
    struct template_name name = template_name_of(call->argument);
    if (!*name.text) {
        e2b_refuse(call, HTTP_NOT_FOUND, "no snapshot has that name");
        return;
    }
    json_object *job = e2b_job(call, "snapshot", "delete");
    js_set_str(job, "snapshot", name.text);
    e2b_send(call, job, e2b_reply_done);
}

/* --- Listing, by name. A page's token is the last name of the page before. --- */

struct snapshot_listing {
    struct template_name name;       /* of the filter, or empty */
    struct e2b_session_name session; /* likewise */
    size_t limit;
    json_object *items;
    struct template_name last;
};

static void free_listing(void *arg)
{
    struct snapshot_listing *listing = arg;
    json_object_put(listing->items);
    free(listing);
}

static void reply_page(struct e2b_call *call)
{
    struct snapshot_listing *listing = call->state;
    AUTO_JS json_object *items = STEAL(listing->items);
    e2b_reply(call, HTTP_OK, items);
}

static bool is_wanted(const struct snapshot_listing *listing, const json_object *row)
{
    return (!*listing->name.text || text_equal(js_str(row, "name"), listing->name.text)) &&
           (!*listing->session.text || text_equal(js_str(row, "session"), listing->session.text));
}

static void on_snapshots(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    struct snapshot_listing *listing = call->state;
    const json_object *rows = js_get(result, "snapshots");
    for (size_t i = 0; i < js_len(rows); i++) {
        if (!is_wanted(listing, js_at(rows, i)))
            continue;
        if (js_len(listing->items) == listing->limit) {
            httpd_add_header(call->request, NEXT_TOKEN_HEADER, listing->last.text);
            reply_page(call);
            return;
        }
        listing->last = template_name_of(js_str_or(js_at(rows, i), "name", ""));
        json_object_array_add(listing->items, describe(listing->last.text));
    }
    const char *cursor = js_str(result, "next_cursor");
    if (cursor && !*listing->name.text)
        e2b_send(call, template_snapshots_job(call, cursor), on_snapshots);
    else
        reply_page(call);
}

void e2b_list_snapshots(struct e2b_call *call)
{
    AUTO_FREE char *name = httpd_parameter(call->request, "name");
    AUTO_FREE char *sandbox_id = httpd_parameter(call->request, "sandboxID");
    AUTO_FREE char *token = httpd_parameter(call->request, "nextToken");
    struct snapshot_listing *listing = mem_alloc(sizeof *listing);
    *listing =
        (struct snapshot_listing){.name = template_name_of(name), .items = json_object_new_array()};
    call->state = listing;
    call->free_state = free_listing;
    if (*sandbox_id)
        listing->session = e2b_session_of(sandbox_id);
    if (!e2b_query_limit(call, &listing->limit))
        return;
    if (*token && !text_is_word(token))
        e2b_refuse(call, HTTP_BAD_REQUEST,
                   "parameter \"nextToken\" is not that of a page of snapshots");
    else if (*listing->name.text)
        e2b_send(call, template_snapshot_job(call, &listing->name), on_snapshots);
    else if (*name)
        reply_page(call);
    else
        e2b_send(call, template_snapshots_job(call, token), on_snapshots);
}
