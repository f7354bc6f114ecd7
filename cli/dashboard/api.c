#include "cli/dashboard/api.h"

#include <event2/http.h>
#include <string.h>
#include <sys/queue.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_WAITING 32
#define TIMEOUT_MS 5000 /* by then the page has given up */
#define PROBE_MS 2000
#define MAX_ROWS 500
#define MAX_TEXT 512

struct query {
    STAILQ_ENTRY(query) link;
    struct evhttp_request *request; /* NULL once it has its reply */
    struct watch *deadline;
    const struct view *view;
    int64_t received_ms;
    char *text;
    char *among;
    struct search search;
    int64_t since_ms;
    json_object *answer;
    struct error err;
};

struct reader_thread {
    struct pool *pool;
    struct reader reader;
    struct query *current; /* the thread's */
    STAILQ_HEAD(, query) waiting;
    size_t count;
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

static const struct view {
    const char *path;
    size_t thread;
    json_object *(*read)(struct reader *reader, struct query *query);
    int64_t deadline_ms; /* for a caller that keeps none of its own, as the page does */
} views[] = {
    {"/readyz", READER_FAST, read_readiness, PROBE_MS},
    {"/api/overview", READER_FAST, read_overview},
    {"/api/sessions", READER_SEARCH, read_sessions},
    {"/api/skills", READER_SEARCH, read_skills},
};

static int64_t number_parameter(const struct evhttp_request *request, const char *name)
{
    AUTO_FREE char *text = httpd_parameter(request, name);
    return MIN(strtoll(text, NULL, 10), INT64_MAX / 2);
}

static struct query *query_new(struct evhttp_request *request, const struct view *view)
{
    struct query *query = mem_alloc(sizeof *query);
    int64_t limit = number_parameter(request, "limit");
    query->request = request;
    query->view = view;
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
    httpd_reply(STEAL(query->request), HTTP_SERVUNAVAIL, "application/json", js_text(body));
}

/* The thread may still have the query, so it stays in its thread. */
static void on_deadline(void *query)
{
    reply_unavailable(query, "Redis does not answer");
}

static void conclude(struct query *query)
{
    if (query->request && query->answer)
        httpd_reply(query->request, HTTP_OK, "application/json", js_text(query->answer));
    else if (query->request)
        reply_unavailable(query, query->err.message);
    json_object_put(query->answer);
    watch_free(query->deadline);
    free(query->text);
    free(query->among);
    free(query);
}

static void answer(void *arg)
{
    struct reader_thread *thread = arg;
    struct query *query = thread->current;
    if (clock_ms() - query->received_ms < TIMEOUT_MS)
        query->answer = query->view->read(&thread->reader, query);
}

static loop_fn on_answered;

static void advance(struct reader_thread *thread)
{
    if (thread->current || !(thread->current = STAILQ_FIRST(&thread->waiting)))
        return;
    STAILQ_REMOVE_HEAD(&thread->waiting, link);
    thread->count--;
    pool_run(thread->pool, answer, on_answered, thread);
}

static void on_answered(void *arg)
{
    struct reader_thread *thread = arg;
    conclude(STEAL(thread->current));
    advance(thread);
}

bool api_handle(struct api *api, struct evhttp_request *request)
{
    const struct view *view = views;
    while (!text_equal(view->path, httpd_path(request)))
        if (++view == views + COUNT_OF(views))
            return false;
    struct reader_thread *thread = &api->threads[view->thread];
    struct query *query = query_new(request, view);
    if (thread->count == MAX_WAITING) {
        conclude(query);
        return true;
    }
    if (view->deadline_ms) {
        query->deadline = watch_timer(api->loop, on_deadline, query);
        watch_after(query->deadline, view->deadline_ms);
    }
    STAILQ_INSERT_TAIL(&thread->waiting, query, link);
    thread->count++;
    advance(thread);
    return true;
}

struct api *api_new(struct loop *loop, const struct config *config)
{
    struct api *api = mem_alloc(sizeof *api);
    api->loop = loop;
    for (struct reader_thread *thread = api->threads; thread < api->threads + READER_COUNT;
         thread++) {
        thread->pool = pool_new(loop, 1);
        thread->reader.config = config;
        STAILQ_INIT(&thread->waiting);
    }
    return api;
}

void api_free(struct api *api)
{
    for (struct reader_thread *thread = api->threads; thread < api->threads + READER_COUNT;
         thread++) {
        pool_free(thread->pool);
        reader_close(&thread->reader);
        if (thread->current)
            conclude(thread->current);
        for (struct query *query = STAILQ_FIRST(&thread->waiting), *next; query; query = next) {
            next = STAILQ_NEXT(query, link);
            conclude(query);
        }
    }
    free(api);
}
