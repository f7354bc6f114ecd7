/* The bounds on connections. The library's own timeout is only for silence, so a client could hold
 * a connection with a byte now and then. */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "lib/httpd/private.h"
#include "lib/util/clock.h"

#define FIRST_HEAD_MS 10000
#define KEEP_ALIVE_MS 75000 /* longer than the 60 s for which load balancers reuse a connection */
#define SWEEP_MS 1000
#define MAX_HANGUPS 64 /* in one callback */

static void unlink_connection(struct connection *connection)
{
    struct httpd *httpd = connection->httpd;
    if (connection->state == CONNECTION_IDLE)
        TAILQ_REMOVE(&httpd->idle, connection, link);
    else if (connection->state == CONNECTION_BUSY)
        TAILQ_REMOVE(&httpd->busy, connection, link);
}

static void forget(struct connection *connection)
{
    unlink_connection(connection);
    connection->httpd->count -= connection->state != CONNECTION_DROPPED;
    connection->state = CONNECTION_DROPPED;
}

static struct connection *connection_new(struct httpd *httpd, struct MHD_Connection *handle)
{
    if (httpd->count >= httpd->options.max_connections && !TAILQ_EMPTY(&httpd->idle))
        connection_drop(TAILQ_FIRST(&httpd->idle));
    struct connection *connection = mem_alloc(sizeof *connection);
    *connection = (struct connection){
        .httpd = httpd,
        .handle = handle,
        .fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .deadline_ms = clock_ms() + FIRST_HEAD_MS,
        .is_excess = httpd->count >= httpd->options.max_connections};
    TAILQ_INSERT_TAIL(&httpd->idle, connection, link);
    httpd->count++;
    if (!watch_is_set(httpd->sweep))
        watch_after(httpd->sweep, SWEEP_MS);
    return connection;
}

void connection_on_notice(void *httpd, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = connection_new(httpd, handle);
        return;
    }
    AUTO_FREE struct connection *connection = STEAL(*slot);
    if (connection->has_unread_body && connection->state != CONNECTION_DROPPED)
        lingerer_add(connection->httpd->lingerer, connection->fd);
    forget(connection);
}

struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void connection_set_busy(struct connection *connection)
{
    if (connection->state != CONNECTION_IDLE)
        return;
    unlink_connection(connection);
    TAILQ_INSERT_TAIL(&connection->httpd->busy, connection, link);
    connection->state = CONNECTION_BUSY;
}

void connection_set_idle(struct connection *connection)
{
    if (connection->state != CONNECTION_BUSY)
        return;
    unlink_connection(connection);
    TAILQ_INSERT_TAIL(&connection->httpd->idle, connection, link);
    connection->state = CONNECTION_IDLE;
    connection->deadline_ms = clock_ms() + KEEP_ALIVE_MS;
    connection->extra_stall_ms = 0;
}

void connection_suspend(struct connection *connection)
{
    if (connection->is_suspended)
        return;
    struct epoll_event hangup = {EPOLLRDHUP, {.ptr = connection}};
    epoll_ctl(connection->httpd->hangups, EPOLL_CTL_ADD, connection->fd, &hangup);
    MHD_suspend_connection(connection->handle);
    connection->is_suspended = true;
    connection->deadline_ms = NO_DEADLINE;
}

void connection_resume(struct connection *connection)
{
    if (!connection->is_suspended)
        return;
    epoll_ctl(connection->httpd->hangups, EPOLL_CTL_DEL, connection->fd, NULL);
    MHD_resume_connection(connection->handle);
    connection->is_suspended = false;
    connection->deadline_ms = clock_ms() + STALL_MS;
    watch_soon(connection->httpd->timer);
}

void connection_drop(struct connection *connection)
{
    shutdown(connection->fd, SHUT_RDWR);
    forget(connection);
    connection_resume(connection);
    const struct httpd_request *upgraded = STEAL(connection->upgraded);
    if (upgraded) /* the library does not watch it */
        upgraded->events->on_close(upgraded->arg);
}

void connections_on_hangup(void *arg)
{
    const struct httpd *httpd = arg;
    struct epoll_event events[MAX_HANGUPS];
    int count = epoll_wait(httpd->hangups, events, MAX_HANGUPS, 0);
    for (int i = 0; i < count; i++)
        connection_drop(events[i].data.ptr);
}

static void drop_overdue(struct connection *connection, int64_t now_ms)
{
    for (struct connection *next; connection; connection = next) {
        next = TAILQ_NEXT(connection, link);
        if (connection->deadline_ms <= now_ms - connection->extra_stall_ms)
            connection_drop(connection);
    }
}

void connections_sweep(void *arg)
{
    struct httpd *httpd = arg;
    drop_overdue(TAILQ_FIRST(&httpd->idle), clock_ms());
    drop_overdue(TAILQ_FIRST(&httpd->busy), clock_ms());
    if (httpd->count)
        watch_after(httpd->sweep, SWEEP_MS);
}

void connections_drop_all(struct httpd *httpd)
{
    drop_overdue(TAILQ_FIRST(&httpd->idle), NO_DEADLINE);
    drop_overdue(TAILQ_FIRST(&httpd->busy), NO_DEADLINE);
}
