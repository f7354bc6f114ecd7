/* Runs libmicrohttpd on the event loop. */
#include <sys/epoll.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/httpd/private.h"
#include "lib/net/listen.h"

/* For each connection. It holds the request's head, and what is left buffers the bodies. */
#define CONNECTION_BYTES ((size_t)(32 * KIB))

/* Beyond max_connections: those that are being refused or closed. */
#define MAX_EXCESS 256

static void run(void *arg)
{
    struct httpd *httpd = arg;
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    MHD_run(httpd->daemon);
    if (MHD_get_timeout(httpd->daemon, &timeout_ms) == MHD_YES)
        watch_after(httpd->timer, (int64_t)MIN(timeout_ms, STALL_MS));
}

static struct MHD_Daemon *start_daemon(struct httpd *httpd, int listener)
{
    const struct httpd_options *options = &httpd->options;
    struct MHD_OptionItem listening[] = {{MHD_OPTION_LISTEN_SOCKET, listener}, {MHD_OPTION_END}};
    // clang-format off
    return MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE |
            (httpd->tls ? MHD_USE_NO_LISTEN_SOCKET : 0),
        0, NULL, NULL, request_on_access, httpd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(options->max_connections + MAX_EXCESS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,
        MHD_OPTION_STRICT_FOR_CLIENT, 1,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_NOTIFY_CONNECTION, connection_on_notice, httpd,
        MHD_OPTION_URI_LOG_CALLBACK, request_on_target, httpd,
        MHD_OPTION_NOTIFY_COMPLETED, request_on_completed, httpd,
        MHD_OPTION_ARRAY, &listening[httpd->tls ? 1 : 0],
        MHD_OPTION_END);
    // clang-format on
}

struct httpd *httpd_open(struct loop *loop, const struct httpd_options *options, struct error *err)
{
    ASSERT_ON_LOOP();
    int listener = listen_on(options->address, err);
    if (listener < 0)
        return NULL;
    AUTO_FREE char *address = listen_address(listener);
    AUTO_FREE struct httpd *httpd = mem_alloc(sizeof *httpd);
    httpd->options = *options;
    TAILQ_INIT(&httpd->idle);
    TAILQ_INIT(&httpd->busy);
    if (options->certificate && !(httpd->tls = tls_proxy_new(loop, httpd, listener, err)))
        return NULL;
    if (!(httpd->daemon = start_daemon(httpd, listener))) {
        tls_proxy_free(httpd->tls);
        error_set(err, ERROR_SYSTEM, "the HTTP server does not start");
        return NULL;
    }
    httpd->address = STEAL(address);
    httpd->hangups = epoll_create1(EPOLL_CLOEXEC);
    if (httpd->hangups < 0)
        abort();
    int epoll = MHD_get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    httpd->ready = watch_readable(loop, epoll, run, httpd);
    httpd->timer = watch_timer(loop, run, httpd);
    httpd->sweep = watch_timer(loop, connections_sweep, httpd);
    httpd->hangup_watch = watch_readable(loop, httpd->hangups, connections_on_hangup, httpd);
    httpd->lingerer = lingerer_new(loop);
    watch_start(httpd->ready);
    watch_start(httpd->hangup_watch);
    watch_soon(httpd->timer);
    return STEAL(httpd);
}

const char *httpd_address(const struct httpd *httpd)
{
    return httpd->address;
}

size_t httpd_connection_count(const struct httpd *httpd)
{
    return httpd->count;
}

void httpd_drain(struct httpd *httpd)
{
    ASSERT_ON_LOOP();
    int listener = httpd->is_draining ? -1 : MHD_quiesce_daemon(httpd->daemon);
    fd_close(&listener);
    if (httpd->tls)
        tls_proxy_stop_listening(httpd->tls);
    httpd->is_draining = true;
}

bool httpd_is_flushed(const struct httpd *httpd)
{
    return !httpd->tls || !tls_proxy_has_unsent(httpd->tls);
}

void httpd_free(struct httpd *httpd)
{
    if (!httpd)
        return;
    ASSERT_ON_LOOP();
    connections_drop_all(httpd);
    watch_free(httpd->ready);
    MHD_stop_daemon(httpd->daemon);
    lingerer_free(httpd->lingerer);
    tls_proxy_free(httpd->tls);
    watch_free(httpd->timer);
    watch_free(httpd->sweep);
    watch_free(httpd->hangup_watch);
    close(httpd->hangups);
    free(httpd->address);
    free(httpd);
}
