#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "lib/httpd/httpd.h"

#define STALL_MS 30000
#define NO_DEADLINE INT64_MAX

struct httpd {
    struct httpd_options options;
    struct MHD_Daemon *daemon;
    char *address;
    struct watch *ready; /* of the library's epoll instance */
    struct watch *timer; /* for its next timeout */
    struct watch *sweep; /* for the connections' deadlines */
    struct lingerer *lingerer;
    struct tls_proxy *tls; /* or NULL */
    bool is_draining;

    /* The library does not watch a suspended connection, so this epoll instance does. */
    int hangups;
    struct watch *hangup_watch;

    TAILQ_HEAD(, connection) idle; /* those without a complete head, longest waiting first */
    TAILQ_HEAD(, connection) busy;
    size_t count; /* of both */
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct httpd *httpd;
    struct MHD_Connection *handle;
    int fd;
    enum { CONNECTION_IDLE, CONNECTION_BUSY, CONNECTION_DROPPED } state;
    int64_t deadline_ms;
    int64_t extra_stall_ms; /* that its present request has beyond every deadline */
    bool is_suspended;
    bool is_excess; /* over max_connections */
    bool has_unread_body;
    struct httpd_request *upgraded; /* while its handler has the socket */
};

struct httpd_request {
    struct connection *connection; /* NULL once it is closed */
    char *method;                  /* NULL until the head has arrived */
    char *target;
    char *path;
    struct buf headers; /* each name and value, with a NUL */
    int64_t length;

    const struct httpd_events *events;
    void *arg;
    bool is_owned; /* by a handler */

    enum {
        INPUT_HEAD, /* the library would take a reply now, and then close the connection */
        INPUT_BODY, /* it takes none */
        INPUT_ENDED,
    } input;
    bool is_announced;
    bool is_reading;
    bool has_reported_end;

    int status;
    struct buf reply_headers;
    struct buf reply;
    struct bytes constant_reply; /* in its place */
    int64_t reply_length;
    bool is_streamed;
    struct MHD_UpgradeResponseHandle *upgrade;

    const struct httpd_tracker *tracker; /* or NULL */
    void *tracker_arg;
};

/* --- connection.c --- */

void connection_on_notice(void *httpd, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode code);
struct connection *connection_of(struct MHD_Connection *handle);
void connection_set_busy(struct connection *connection);
void connection_set_idle(struct connection *connection);

/* Only from one of the library's callbacks for this connection. */
void connection_suspend(struct connection *connection);
void connection_resume(struct connection *connection);

/* The library closes it on its next run. */
void connection_drop(struct connection *connection);

void connections_on_hangup(void *arg); /* each takes the httpd */
void connections_sweep(void *arg);
void connections_drop_all(struct httpd *httpd);

/* --- request.c: the library's callbacks --- */

void *request_on_target(void *httpd, const char *target, struct MHD_Connection *handle);
enum MHD_Result request_on_access(void *httpd, struct MHD_Connection *handle, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *len, void **slot);
void request_on_completed(void *httpd, struct MHD_Connection *handle, void **slot,
                          enum MHD_RequestTerminationCode code);

/* Has the library look at the request again. */
void request_wake(struct httpd_request *request);
void request_finish(struct httpd_request *request);

/* --- head.c --- */

/* Returns why the head is malformed, or NULL. */
const char *head_read(struct httpd_request *request, const char *method);

/* --- reply.c --- */

enum MHD_Result reply_queue(struct httpd_request *request);
void reply_free(struct httpd_request *request);

/* Gives the socket of an upgraded request back to the library. */
void reply_end_upgrade(struct httpd_request *request);

/* --- tls_proxy.c --- */

/* Takes the listener, also if it fails. */
struct tls_proxy *tls_proxy_new(struct loop *loop, struct httpd *httpd, int listener,
                                struct error *err);
void tls_proxy_stop_listening(struct tls_proxy *proxy);
bool tls_proxy_has_unsent(const struct tls_proxy *proxy);
void tls_proxy_free(struct tls_proxy *proxy); /* takes NULL */

/* --- linger.c: closing a socket with unread input resets it, and the client may then lose the
 * reply. So its input is discarded for a few seconds first. --- */

struct lingerer *lingerer_new(struct loop *loop);
void lingerer_add(struct lingerer *lingerer, int fd); /* takes a duplicate */
void lingerer_free(struct lingerer *lingerer);
