#include "cli/dashboard/api.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/queue.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_QUERIES 33  /* for each thread: one running, and 32 waiting */
#define TIMEOUT_MS 5000 /* the page aborts its request after this */
#define PROBE_MS 2000
#define MAX_ROWS 500
#define MAX_TEXT 512

struct query {
    LIST_ENTRY(query) link;
    struct reader_thread *thread;
    struct httpd_request *request; /* NULL once it has its reply */
    struct watch *deadline;
    const struct endpoint *endpoint;
    int64_t received_ms;
    char *text;
    char *among;
    struct search search;
    int64_t since_ms;
    json_object *body;
    struct error err;
};

struct reader_thread {
    struct pool *pool; /* of one thread, so queries run in order */
    struct reader reader;
    LIST_HEAD(, query) queries;
    size_t count;
    atomic_bool is_closing;
};

enum { READER_FAST, READER_SEARCH, READER_COUNT };

struct api {
    struct loop *loop;
    struct reader_thread threads[READER_COUNT];
};

static json_object *read_overview(struct reader *reader, struct query *query)
{
    struct error *err = &query->err;
    AUTO_JS json_object *status = view_status(reader, err);
    AUTO_JS json_object *history = status ? view_history(reader, query->since_ms, err) : NULL;
    json_object *failures = history ? view_failures(reader, err) : NULL;
    if (!failures)
        return NULL;
    js_set(status, "history", STEAL(history));
    js_set(status, "failures", failures);
    return STEAL(status);
}

static json_object *read_readiness(struct reader *reader, struct query *query)
{
    AUTO_JS json_object *replies = reader_run(reader, &query->err);
    return replies ? json_object_new_object() : NULL;
}

static json_object *read_sessions(struct reader *reader, struct query *query)
{
    return view_sessions(reader, &query->search, &query->err);
}

static json_object *read_skills(struct reader *reader, struct query *query)
{
    return view_skills(reader, &query->search, &query->err);
}

static const struct endpoint {
    const char *path;
    size_t thread;
    json_object *(*read)(struct reader *reader, struct query *query);
    int64_t deadline_ms; /* for a client that, unlike the page, has no timeout of its own */
} endpoints[] = {
    {"/readyz", READER_FAST, read_readiness, PROBE_MS},
    {"/api/overview", READER_FAST, read_overview},
    {"/api/sessions", READER_SEARCH, read_sessions},
    {"/api/skills", READER_SEARCH, read_skills},
};

static int64_t number_parameter(const struct httpd_request *request, const char *name)
{
    AUTO_FREE char *text = httpd_parameter(request, name);
    return MIN(strtoll(text, NULL, 10), INT64_MAX / 2);
}

static struct query *query_new(struct httpd_request *request, const struct endpoint *endpoint)
{
    struct query *query = mem_alloc(sizeof *query);
    int64_t limit = number_parameter(request, "limit");
    query->request = request;
    query->endpoint = endpoint;
    query->received_ms = clock_ms();
    query->text = httpd_parameter(request, "q");
    query->text[strnlen(query->text, MAX_TEXT)] = '\0';
    query->among = httpd_parameter(request, "among");
    query->search = (struct search){query->text, query->among,
                                    (size_t)(limit > 0 ? MIN(limit, MAX_ROWS) : MAX_ROWS)};
    query->since_ms = number_parameter(request, "since");
    error_set(&query->err, ERROR_TIMED_OUT, "Redis has not answered earlier requests yet");
    return query;
}

static void reply_unavailable(struct query *query, const char *why)
{
    AUTO_JS json_object *body = json_object_new_object();
    js_set_str(body, "error", why);
    pages_reply(STEAL(query->request), HTTP_UNAVAILABLE, "application/json", js_text(body));
}

/* Replies early but does not free the query, which is still queued or running. */
static void on_deadline(void *query)
{
    reply_unavailable(query, "Redis does not answer");
}

static void query_finish(void *arg)
{
    struct query *query = arg;
    if (query->request && query->body)
        pages_reply(query->request, HTTP_OK, "application/json", js_text(query->body));
    else if (query->request)
        reply_unavailable(query, query->err.message);
    LIST_REMOVE(query, link);
    query->thread->count--;
    json_object_put(query->body);
    watch_free(query->deadline);
    free(query->text);
    free(query->among);
    free(query);
}

static void query_run(void *arg)
{
    struct query *query = arg;
    if (!query->thread->is_closing && clock_ms() - query->received_ms < TIMEOUT_MS)
        query->body = query->endpoint->read(&query->thread->reader, query);
}

bool api_handle(struct api *api, struct httpd_request *request)
{
    ASSERT_ON_LOOP();
    const struct endpoint *endpoint = endpoints;
    while (!text_equal(endpoint->path, httpd_path(request)))
        if (++endpoint == endpoints + COUNT_OF(endpoints))
            return false;
    struct reader_thread *thread = &api->threads[endpoint->thread];
    struct query *query = query_new(request, endpoint);
    query->thread = thread;
    LIST_INSERT_HEAD(&thread->queries, query, link);
    if (++thread->count > MAX_QUERIES) {
        query_finish(query);
        return true;
    }
    if (endpoint->deadline_ms) {
        query->deadline = watch_timer(api->loop, on_deadline, query);
        watch_after(query->deadline, endpoint->deadline_ms);
    }
    pool_run(thread->pool, query_run, query_finish, query);
    return true;
}

struct api *api_new(struct loop *loop, const struct config *config)
{
    struct api *api = mem_alloc(sizeof *api);
    api->loop = loop;
    for (size_t i = 0; i < READER_COUNT; i++)
        api->threads[i] = (struct reader_thread){.pool = pool_new(loop, 1), .reader = {config}};
    return api;
}

void api_free(struct api *api)
{
    for (size_t i = 0; i < READER_COUNT; i++) {
        struct reader_thread *thread = &api->threads[i];
        thread->is_closing = true;
        pool_free(thread->pool);
        reader_close(&thread->reader);
        while (!LIST_EMPTY(&thread->queries))
            query_finish(LIST_FIRST(&thread->queries));
    }
    free(api);
}
