#include <ctype.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "lib/httpd/private.h"
#include "lib/net/listen.h"
#include "lib/util/clock.h"

/* A chunked reply uses the connection's buffer instead. */
#define BLOCK_BYTES ((size_t)(128 * KIB))
#define MIN_BLOCK_BYTES ((size_t)KIB)
#define MIN_BYTES_PER_MS 32 /* at which a reply in one piece must be read, beyond STALL_MS */

static void count_unsent(const struct httpd_request *request, int64_t bytes)
{
    if (request->tracker)
        request->tracker->on_unsent(request->tracker_arg, bytes);
}

static ssize_t read_reply(void *arg, uint64_t offset, char *out, size_t max_len)
{
    (void)offset;
    struct httpd_request *request = arg;
    size_t len = MIN(max_len, request->reply.len);
    if (request->connection->state == CONNECTION_DROPPED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!len && !request->is_owned)
        return request->reply_length < 0 ? MHD_CONTENT_READER_END_OF_STREAM
                                         : MHD_CONTENT_READER_END_WITH_ERROR;
    if (!len) {
        buf_free(&request->reply);
        connection_suspend(request->connection);
        return 0;
    }
    memcpy(out, request->reply.data, len);
    buf_consume(&request->reply, len);
    count_unsent(request, -(int64_t)len);
    request->connection->deadline_ms = clock_ms() + STALL_MS;
    if (request->events->on_sent)
        request->events->on_sent(request->arg);
    return (ssize_t)len;
}

void reply_end_upgrade(struct httpd_request *request)
{
    request->connection->upgraded = NULL;
    MHD_upgrade_action(STEAL(request->upgrade), MHD_UPGRADE_ACTION_CLOSE);
    watch_soon(request->connection->httpd->timer);
}

static void on_upgraded(void *arg, struct MHD_Connection *handle, void *slot, const char *input,
                        size_t len, MHD_socket fd, struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)handle, (void)slot;
    struct httpd_request *request = arg;
    request->upgrade = upgrade;
    request->connection->upgraded = request;
    request->connection->deadline_ms = NO_DEADLINE;
    setsockopt(request->connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    socket_keep_alive(request->connection->fd);
    if (request->is_owned && request->connection->state != CONNECTION_DROPPED)
        request->events->on_upgrade(request->arg, fd, (struct bytes){input, len});
    else
        reply_end_upgrade(request);
}

static struct MHD_Response *make_response(struct httpd_request *request)
{
    if (request->status == HTTP_SWITCHING)
        return MHD_create_response_for_upgrade(on_upgraded, request);
    struct bytes body =
        request->constant_reply.len ? request->constant_reply : buf_bytes(&request->reply);
    if (!request->is_streamed)
        return MHD_create_response_from_buffer(body.len, (void *)body.data, MHD_RESPMEM_PERSISTENT);
    int64_t length = request->reply_length;
    size_t block = length < 0 ? MIN_BLOCK_BYTES : MIN((size_t)length + 1, BLOCK_BYTES);
    return MHD_create_response_from_callback(length < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)length,
                                             block, read_reply, request, NULL);
}

enum MHD_Result reply_queue(struct httpd_request *request)
{
    struct connection *connection = request->connection;
    struct MHD_Response *response = make_response(request);
    if (!response)
        abort();
    HEADERS_EACH (name, &request->reply_headers)
        MHD_add_response_header(response, name, headers_next(name));
    if (connection->httpd->is_draining && request->status != HTTP_SWITCHING)
        MHD_add_response_header(response, "Connection", "close");
    enum MHD_Result queued =
        MHD_queue_response(connection->handle, (unsigned)request->status, response);
    MHD_destroy_response(response);
    connection->deadline_ms =
        clock_ms() + STALL_MS + (int64_t)request->reply.len / MIN_BYTES_PER_MS;
    return queued;
}

void reply_free(struct httpd_request *request)
{
    count_unsent(request, -(int64_t)request->reply.len);
    buf_free(&request->reply);
    buf_free(&request->reply_headers);
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if (*text != '\t' && (unsigned char)*text < 0x80 && iscntrl((unsigned char)*text))
            return true;
    return false;
}

void httpd_add_header(struct httpd_request *request, const char *name, const char *value)
{
    if (!has_control(name) && !has_control(value))
        headers_add(&request->reply_headers, name, value);
}

static void set_status(struct httpd_request *request, int status, const char *type)
{
    assert(!request->status);
    request->status = status;
    if (type)
        httpd_add_header(request, "Content-Type", type);
}

void httpd_reply(struct httpd_request *request, int status, const char *type, struct bytes body)
{
    set_status(request, status, type);
    httpd_write(request, body);
    request_finish(request);
}

void httpd_reply_constant(struct httpd_request *request, int status, const char *type,
                          struct bytes body)
{
    request->constant_reply = body;
    httpd_reply(request, status, type, (struct bytes){0});
}

void httpd_begin(struct httpd_request *request, int status, const char *type, int64_t length)
{
    set_status(request, status, type);
    request->is_streamed = true;
    request->reply_length = length;
    request_wake(request);
}

void httpd_upgrade(struct httpd_request *request)
{
    httpd_begin(request, HTTP_SWITCHING, NULL, 0);
}

void httpd_write(struct httpd_request *request, struct bytes data)
{
    if (!request->connection || !data.len)
        return;
    buf_add(&request->reply, data.data, data.len);
    count_unsent(request, (int64_t)data.len);
    request_wake(request);
}

size_t httpd_unsent(const struct httpd_request *request)
{
    return request->reply.len;
}

void httpd_end(struct httpd_request *request)
{
    assert(request->is_streamed);
    request_finish(request);
}

void httpd_abort(struct httpd_request *request)
{
    if (request->upgrade)
        request->connection->upgraded = NULL;
    httpd_disconnect(request);
    request_finish(request);
}

int httpd_status(const struct httpd_request *request)
{
    return request->status;
}
