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

struct question {
    STAILQ_ENTRY(question) link;
    struct evhttp_request *request; /* NULL once it has its reply */
    struct watch *deadline;
    const struct view *view;
    int64_t asked_ms;
    char *text;
    char *among;
    struct search search;
    int64_t since_ms;
    json_object *answer;
    struct error err;
};

struct lane {
    struct pool *pool;
    struct reader reader;
    struct question *current; /* the thread's */
    STAILQ_HEAD(, question) waiting;
    size_t count;
};

enum { LANE_QUICK, LANE_SEARCH, LANES };

struct api {
    struct loop *loop;
    struct lane lanes[LANES];
};

static json_object *read_overview(struct reader *reader, struct question *question)
{
    struct error *err = &question->err;
    AUTO_JS json_object *status = view_status(reader, err);
    AUTO_JS json_object *history = status ? view_history(reader, question->since_ms, err) : NULL;
    json_object *failures = history ? view_failures(reader, err) : NULL;
    if (!failures)
        return NULL;
    js_set(status, "history", STEAL(history));
    js_set(status, "failures", failures);
    return STEAL(status);
}

static json_object *read_readiness(struct reader *reader, struct question *question)
{
    AUTO_JS json_object *replies = reader_run(reader, &question->err);
    return replies ? json_object_new_object() : NULL;
}

static json_object *read_sessions(struct reader *reader, struct question *question)
{
    return view_sessions(reader, &question->search, &question->err);
}

static json_object *read_skills(struct reader *reader, struct question *question)
{
    return view_skills(reader, &question->search, &question->err);
}

static const struct view {
    const char *path;
    size_t lane;
    json_object *(*read)(struct reader *reader, struct question *question);
    int64_t deadline_ms; /* for a caller that keeps none of its own, as the page does */
} views[] = {
    {"/readyz", LANE_QUICK, read_readiness, PROBE_MS},
    {"/api/overview", LANE_QUICK, read_overview},
    {"/api/sessions", LANE_SEARCH, read_sessions},
    {"/api/skills", LANE_SEARCH, read_skills},
};

static int64_t number_parameter(const struct evhttp_request *request, const char *name)
{
    AUTO_FREE char *text = httpd_parameter(request, name);
    return MIN(strtoll(text, NULL, 10), INT64_MAX / 2);
}

static struct question *question_new(struct evhttp_request *request, const struct view *view)
{
    struct question *question = mem_alloc(sizeof *question);
    int64_t limit = number_parameter(request, "limit");
    question->request = request;
    question->view = view;
    question->asked_ms = clock_ms();
    question->text = httpd_parameter(request, "q");
    question->text[strnlen(question->text, MAX_TEXT)] = '\0';
    question->among = httpd_parameter(request, "among");
    question->search = (struct search){question->text, question->among,
                                       (size_t)(limit > 0 ? MIN(limit, MAX_ROWS) : MAX_ROWS)};
    question->since_ms = number_parameter(request, "since");
    error_set(&question->err, ERROR_TIMED_OUT, "Redis has not answered earlier requests yet");
    return question;
}

static void reply_unavailable(struct question *question, const char *why)
{
    AUTO_JS json_object *body = json_object_new_object();
    js_set_str(body, "error", why);
    httpd_reply(STEAL(question->request), HTTP_SERVUNAVAIL, "application/json", js_text(body));
}

/* The thread may still have the question, so it stays in its lane. */
static void on_deadline(void *question)
{
    reply_unavailable(question, "Redis does not answer");
}

static void conclude(struct question *question)
{
    if (question->request && question->answer)
        httpd_reply(question->request, HTTP_OK, "application/json", js_text(question->answer));
    else if (question->request)
        reply_unavailable(question, question->err.message);
    json_object_put(question->answer);
    watch_free(question->deadline);
    free(question->text);
    free(question->among);
    free(question);
}

static void answer(void *arg)
{
    struct lane *lane = arg;
    struct question *question = lane->current;
    if (clock_ms() - question->asked_ms < TIMEOUT_MS)
        question->answer = question->view->read(&lane->reader, question);
}

static loop_fn on_answered;

static void advance(struct lane *lane)
{
    if (lane->current || !(lane->current = STAILQ_FIRST(&lane->waiting)))
        return;
    STAILQ_REMOVE_HEAD(&lane->waiting, link);
    lane->count--;
    pool_run(lane->pool, answer, on_answered, lane);
}

static void on_answered(void *arg)
{
    struct lane *lane = arg;
    conclude(STEAL(lane->current));
    advance(lane);
}

bool api_take(struct api *api, struct evhttp_request *request)
{
    const struct view *view = views;
    while (!text_equal(view->path, httpd_path(request)))
        if (++view == views + COUNT_OF(views))
            return false;
    struct lane *lane = &api->lanes[view->lane];
    struct question *question = question_new(request, view);
    if (lane->count == MAX_WAITING) {
        conclude(question);
        return true;
    }
    if (view->deadline_ms) {
        question->deadline = watch_timer(api->loop, on_deadline, question);
        watch_after(question->deadline, view->deadline_ms);
    }
    STAILQ_INSERT_TAIL(&lane->waiting, question, link);
    lane->count++;
    advance(lane);
    return true;
}

struct api *api_new(struct loop *loop, const struct config *config)
{
    struct api *api = mem_alloc(sizeof *api);
    api->loop = loop;
    for (struct lane *lane = api->lanes; lane < api->lanes + LANES; lane++) {
        lane->pool = pool_new(loop, 1);
        lane->reader.config = config;
        STAILQ_INIT(&lane->waiting);
    }
    return api;
}

void api_free(struct api *api)
{
    for (struct lane *lane = api->lanes; lane < api->lanes + LANES; lane++) {
        pool_free(lane->pool);
        reader_close(&lane->reader);
        if (lane->current)
            conclude(lane->current);
        for (struct question *question = STAILQ_FIRST(&lane->waiting), *next; question;
             question = next) {
            next = STAILQ_NEXT(question, link);
            conclude(question);
        }
    }
    free(api);
}
