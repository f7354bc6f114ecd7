/* Lists a tenant's sandboxes by their start. Sessions are listed by name, so each page reads them
 * all, and keeps only the first of those that follow its token. */
#include <stdio.h>
#include <string.h>

#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"
#include "gateway/e2b/control/template.h"
#include "lib/net/url.h"
#include "lib/util/timestamp.h"

#define SESSIONS_PER_JOB 1000
#define TIME_DIGITS 15

/* A sandbox's start and its session's name. It sorts as text, and is the token of a page. */
struct position {
    char text[TIME_DIGITS + sizeof(struct e2b_session_name) + 8];
};

struct found_sandbox {
    struct position position;
    json_object *item;
};

struct listing {
    json_object *labels;
    bool wants_running;
    bool wants_paused;
    int64_t started_after_ms;
    bool is_ascending;
    char *token;
    size_t limit;

    struct found_sandbox *found; /* in order, and at most one more than `limit` */
    size_t count;
};

static void free_listing(void *arg)
{
    struct listing *listing = arg;
    for (size_t i = 0; i < listing->count; i++)
        json_object_put(listing->found[i].item);
    json_object_put(listing->labels);
    free(listing->found);
    free(listing->token);
    free(listing);
}

/* --- The query --- */

/* The SDKs percent-encode it, and then put it in a query string. NULL if it is not text. */
static char *decode_twice(const char *text)
{
    AUTO_FREE char *once = url_unescape(text, true);
    AUTO_FREE char *twice = once ? url_unescape(once, false) : NULL;
    return twice && utf8_valid(bytes_of(twice)) ? STEAL(twice) : NULL;
}

static bool read_metadata(const struct httpd_request *request, json_object *labels)
{
    AUTO_FREE char *query = httpd_parameter(request, "metadata");
    for (char *rest = *query ? query : NULL, *pair; (pair = strsep(&rest, "&"));) {
        AUTO_FREE char *name = decode_twice(strsep(&pair, "="));
        AUTO_FREE char *value = pair ? decode_twice(pair) : NULL;
        if (!name || !value)
            return false;
        js_set_str(labels, name, value);
    }
    return true;
}

static bool read_states(const struct httpd_request *request, struct listing *listing)
{
    AUTO_FREE char *states = httpd_parameter(request, "state");
    listing->wants_running = listing->wants_paused = !*states;
    for (char *rest = *states ? states : NULL, *state; (state = strsep(&rest, ","));) {
        if (text_equal(state, "running"))
            listing->wants_running = true;
        else if (text_equal(state, "paused"))
            listing->wants_paused = true;
        else
            return false;
    }
    return true;
}

static bool is_position(const char *text)
{
    return strspn(text, "0123456789") == TIME_DIGITS &&
           text_starts(text + TIME_DIGITS, E2B_SESSION_PREFIX);
}

/* Returns what is wrong with it, or NULL. */
static const char *read_query(const struct httpd_request *request, struct listing *listing)
{
    AUTO_FREE char *template = httpd_parameter(request, "template");
    AUTO_FREE char *started_after = httpd_parameter(request, "startedAfter");
    AUTO_FREE char *order = httpd_parameter(request, "order");
    listing->token = httpd_parameter(request, "nextToken");
    listing->is_ascending = text_equal(order, "asc");
    if (!read_metadata(request, listing->labels))
        return "parameter \"metadata\" must be KEY=VALUE&..., percent-encoded";
    if (*template)
        js_set_str(listing->labels, LABEL_TEMPLATE, template_name_of(template).text);
    if (!read_states(request, listing))
        return "parameter \"state\" must be running, paused, or both with a comma";
    if (*started_after && !timestamp_parse(started_after, &listing->started_after_ms))
        return "parameter \"startedAfter\" must be a time in RFC 3339";
    if (*order && !listing->is_ascending && !text_equal(order, "desc"))
        return "parameter \"order\" must be asc or desc";
    if (*listing->token && !is_position(listing->token))
        return "parameter \"nextToken\" is not that of a page of sandboxes";
    return NULL;
}

/* --- The sessions --- */

static bool precedes(const struct listing *listing, const char *a, const char *b)
{
    return listing->is_ascending ? strcmp(a, b) < 0 : strcmp(a, b) > 0;
}

static bool is_wanted(const struct listing *listing, const json_object *row)
{
    enum e2b_state state = e2b_state_of(row);
    return ((state == E2B_RUNNING && listing->wants_running) ||
            (state == E2B_PAUSED && listing->wants_paused)) &&
           e2b_started_ms(row) >= listing->started_after_ms;
}

/* A row has no `ports` if its profile is not the key's. */
static void consider(struct listing *listing, const json_object *row)
{
    const char *origin = js_str_or(e2b_exposure_in(row), "origin", "");
    char id[SANDBOX_ID_SIZE] = "";
    sscanf(origin, "%*[^-]-%32[0-9a-f]", id); /* SCHEME://{port}-ID.DOMAIN */
    if (!text_equal(e2b_session_of(id).text, js_str(row, "session")) || !is_wanted(listing, row))
        return;
    struct position position;
    snprintf(position.text, sizeof position.text, "%0*lld%s", TIME_DIGITS,
             (long long)e2b_started_ms(row), e2b_session_of(id).text);
    size_t at = listing->count;
    while (at && precedes(listing, position.text, listing->found[at - 1].position.text))
        at--;
    if (at > listing->limit ||
        (*listing->token && !precedes(listing, listing->token, position.text)))
        return;
    if (listing->count > listing->limit)
        json_object_put(listing->found[--listing->count].item);
    memmove(&listing->found[at + 1], &listing->found[at],
            (listing->count++ - at) * sizeof *listing->found);
    listing->found[at] = (struct found_sandbox){position, e2b_describe(id, row)};
}

static void reply(struct e2b_call *call)
{
    const struct listing *listing = call->state;
    AUTO_JS json_object *items = json_object_new_array();
    for (size_t i = 0; i < MIN(listing->count, listing->limit); i++)
        json_object_array_add(items, json_object_get(listing->found[i].item));
    if (listing->count > listing->limit)
        httpd_add_header(call->request, NEXT_TOKEN_HEADER,
                         listing->found[listing->limit - 1].position.text);
    e2b_reply(call, HTTP_OK, items);
}

static void list_after(struct e2b_call *call, const char *cursor);

static void on_sessions(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    const json_object *rows = js_get(result, "sessions");
    for (size_t i = 0; i < js_len(rows); i++)
        consider(call->state, js_at(rows, i));
    const char *cursor = js_str_or(result, "next_cursor", "");
    if (text_starts(cursor, E2B_SESSION_PREFIX))
        list_after(call, cursor);
    else
        reply(call);
}

static void list_after(struct e2b_call *call, const char *cursor)
{
    const struct listing *listing = call->state;
    json_object *job = e2b_job(call, "session", "list");
    js_set(job, "labels", js_copy(listing->labels));
    js_set_str(job, "cursor", cursor);
    js_set_int(job, "limit", SESSIONS_PER_JOB);
    e2b_send(call, job, on_sessions);
}

void e2b_list(struct e2b_call *call)
{
    struct listing *listing = mem_alloc(sizeof *listing);
    *listing = (struct listing){.labels = json_object_new_object()};
    call->state = listing;
    call->free_state = free_listing;
    const char *fault = read_query(call->request, listing);
    if (fault) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", fault);
    } else if (e2b_query_limit(call, &listing->limit)) {
        listing->found = mem_alloc((listing->limit + 1) * sizeof *listing->found);
        list_after(call, E2B_SESSION_PREFIX);
    }
}
