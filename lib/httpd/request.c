/* A request's life. The library calls request_on_access once with the head, for each part of the
 * body, and at its end. It repeats the first and the last of those calls after a suspension. */
#include "lib/httpd/private.h"
#include "lib/util/clock.h"

#define HEAD_MS 10000      /* after the request line */
#define DISCARD_MS 5000    /* for the rest of a body whose reply is ready */
#define MIN_BYTES_PER_MS 1 /* of a body, on average, with STALL_MS in hand */

static const struct httpd_events no_events;

static void free_if_unused(struct httpd_request *request)
{
    if (request->connection || request->is_owned)
        return;
    reply_free(request);
    if (request->tracker)
        request->tracker->on_done(request->tracker_arg);
    buf_free(&request->headers);
    free(request->method);
    free(request->target);
    free(request->path);
    free(request);
}

void *request_on_target(void *httpd, const char *target, struct MHD_Connection *handle)
{
    (void)httpd;
    struct httpd_request *request = mem_alloc(sizeof *request);
    *request = (struct httpd_request){.connection = connection_of(handle),
                                      .target = mem_strdup(target ? target : ""),
                                      .events = &no_events};
    request->connection->deadline_ms = clock_ms() + HEAD_MS;
    request->connection->has_unread_body = true;
    return request;
}

/* Hands it over, unless it has a `flaw` or there are too many. */
static void announce(struct httpd_request *request, const char *flaw)
{
    const struct httpd_options *options = &request->connection->httpd->options;
    request->is_announced = request->is_owned = true;
    if (flaw || request->connection->is_excess)
        httpd_add_header(request, "Connection", "close");
    if (flaw)
        options->refuse(options->arg, request, HTTP_BAD_REQUEST, flaw);
    else if (request->connection->is_excess)
        options->refuse(options->arg, request, HTTP_TOO_MANY_REQUESTS,
                        "this server has as many connections as it allows");
    else
        options->on_request(options->arg, request);
}

void httpd_allow_stall(struct httpd_request *request, int64_t ms)
{
    if (request->connection)
        request->connection->extra_stall_ms = MAX(ms - STALL_MS, 0);
}

static void take_body(struct httpd_request *request, struct bytes data)
{
    struct connection *connection = request->connection;
    int64_t now_ms = clock_ms();
    if (request->status) {
        if (connection->extra_stall_ms)
            connection->deadline_ms = now_ms + DISCARD_MS;
        connection->extra_stall_ms = 0;
        connection->deadline_ms = MIN(connection->deadline_ms, now_ms + DISCARD_MS);
        return;
    }
    if (!connection->is_suspended && connection->extra_stall_ms)
        connection->deadline_ms = now_ms + STALL_MS;
    else if (!connection->is_suspended)
        connection->deadline_ms =
            MIN(connection->deadline_ms + (int64_t)data.len / MIN_BYTES_PER_MS, now_ms + STALL_MS);
    if (request->events->on_body)
        request->events->on_body(request->arg, data);
}

static enum MHD_Result advance(struct httpd_request *request)
{
    struct connection *connection = request->connection;
    bool has_ended = request->input == INPUT_ENDED;
    if (has_ended && request->is_reading && !request->status && !request->has_reported_end) {
        request->has_reported_end = true;
        if (request->events->on_body_end)
            request->events->on_body_end(request->arg);
    }
    if (connection->state == CONNECTION_DROPPED)
        return MHD_NO;
    if (request->status && request->input != INPUT_BODY)
        return reply_queue(request);
    if (!has_ended && (request->status || request->is_reading || !request->is_announced))
        request->input = INPUT_BODY;
    else
        connection_suspend(connection);
    return MHD_YES;
}

enum MHD_Result request_on_access(void *httpd, struct MHD_Connection *handle, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *len, void **slot)
{
    (void)httpd, (void)handle, (void)url, (void)version;
    struct httpd_request *request = *slot;
    struct connection *connection = request->connection;
    if (connection->state == CONNECTION_DROPPED)
        return MHD_NO;
    if (!request->method) {
        const char *flaw = head_read(request, method);
        connection_set_busy(connection);
        connection->deadline_ms = clock_ms() + STALL_MS;
        /* One without a body waits for its end, so that its connection stays open. */
        if (flaw || request->length)
            announce(request, flaw);
    } else if (*len) {
        take_body(request, (struct bytes){data, *len});
        *len = 0;
    } else if (request->input == INPUT_BODY) {
        request->input = INPUT_ENDED;
        connection->has_unread_body = false;
        if (!request->is_announced)
            announce(request, NULL);
    }
    return advance(request);
}

void request_on_completed(void *httpd, struct MHD_Connection *handle, void **slot,
                          enum MHD_RequestTerminationCode code)
{
    (void)httpd, (void)handle, (void)code;
    struct httpd_request *request = STEAL(*slot);
    if (!request)
        return;
    connection_set_idle(STEAL(request->connection));
    if (!request->is_owned)
        free_if_unused(request);
    else if (request->events->on_close)
        request->events->on_close(request->arg);
}

void request_wake(struct httpd_request *request)
{
    ASSERT_ON_LOOP();
    if (request->connection)
        connection_resume(request->connection);
}

void request_finish(struct httpd_request *request)
{
    assert(request->is_owned);
    request->is_owned = false;
    request->events = &no_events;
    if (request->tracker)
        request->tracker->on_finish(request->tracker_arg);
    if (request->upgrade)
        reply_end_upgrade(request);
    request_wake(request);
    free_if_unused(request);
}

void httpd_set_events(struct httpd_request *request, const struct httpd_events *events, void *arg)
{
    request->events = events;
    request->arg = arg;
}

bool httpd_is_closed(const struct httpd_request *request)
{
    return !request->connection;
}

void httpd_track(struct httpd_request *request, const struct httpd_tracker *tracker, void *arg)
{
    assert(!request->reply.len);
    request->tracker = tracker;
    request->tracker_arg = arg;
}

void httpd_disconnect(struct httpd_request *request)
{
    if (request->connection)
        connection_drop(request->connection);
}

void httpd_read(struct httpd_request *request)
{
    request->is_reading = true;
    request_wake(request);
}

void httpd_pause(struct httpd_request *request)
{
    request->is_reading = false;
}
