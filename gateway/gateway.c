/* The daemon: its start, its heartbeat and its drain. */
#include "gateway/gateway.h"

#include <sys/resource.h>

#include "gateway/api/api.h"
#include "gateway/core/job_client.h"
#include "gateway/e2b/e2b.h"
#include "gateway/e2b/files/signer_search.h"
#include "gateway/ports/directory.h"
#include "lib/net/tls.h"
#include "lib/obs/log.h"
#include "lib/obs/metrics.h"
#include "lib/util/clock.h"
#include "service/monitor.h"

#define MAX_THREADS 64
#define SPARE_FILES 1024 /* for all but the clients' connections */
#define DRAIN_CHECK_MS 20
#define LEAVE_TIMEOUT_MS 1000

struct lifecycle {
    struct gateway gateway;
    struct error *err;
    char *certificate;
    char *certificate_key;

    struct watch *heartbeat;
    int64_t heartbeat_sent_ms; /* 0 unless one is in flight */
    struct watch *drain_timer;
    int64_t drain_until_ms;
    bool is_leaving;
};

static const char *not_ready_reason(void *arg)
{
    const struct gateway *gateway = arg;
    if (gateway->is_draining)
        return "the gateway is draining";
    return job_client_is_ready(gateway->jobs) ? key_cache_obstacle(gateway->keys)
                                              : "the gateway is starting";
}

/* Prometheus misses the rise of a counter that it has not seen at 0, and alerts use these. */
static bool is_always_reported(int status)
{
    return status == HTTP_OK || status == HTTP_TOO_MANY_REQUESTS || status == HTTP_INTERNAL_ERROR ||
           status == HTTP_UNAVAILABLE;
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct gateway *gateway = arg;
    struct metric replies = metric_begin(out, "counter", "boxfleet_gateway_requests_total",
                                         "Requests by HTTP status, which is 0 if they got none.");
    for (int status = 0; status <= MAX_HTTP_STATUS; status++)
        if (gateway->replies[status] || is_always_reported(status))
            metric_sample(replies, (double)gateway->replies[status], "status=\"%d\"", status);
    metric_gauge(out, "boxfleet_gateway_open_requests", (double)gateway->call_count,
                 "Requests that are being read, waited for or answered.");
    metric_gauge(out, "boxfleet_gateway_connections",
                 (double)httpd_connection_count(gateway->httpd), "Connections of clients.");
    metric_gauge(out, "boxfleet_gateway_buffered_bytes", (double)gateway->usages.bytes,
                 "The memory that counts against gateway_buffer_bytes.");
    preview_write_metrics(gateway, out);
}

static void on_left(void *loop, const struct gateway_leave_reply *reply)
{
    (void)reply;
    loop_stop(loop);
}

/* Requests that outlast the drain are disconnected. Their jobs go on, and can be sent again. */
static void check_drain(void *arg)
{
    struct lifecycle *self = arg;
    struct gateway *gateway = &self->gateway;
    if (self->is_leaving) { /* Redis has not replied in time */
        loop_stop(gateway->daemon.loop);
        return;
    }
    struct http_call *call;
    if (clock_ms() >= self->drain_until_ms)
        LIST_FOREACH (call, &gateway->calls, link)
            httpd_disconnect(call->request);
    if (clock_ms() >= self->drain_until_ms + LEAVE_TIMEOUT_MS)
        redis_abandon(gateway->daemon.redis);
    bool is_flushing = clock_ms() < self->drain_until_ms && !httpd_is_flushed(gateway->httpd);
    if (gateway->call_count || gateway->upload_count || is_flushing) {
        watch_after(self->drain_timer, DRAIN_CHECK_MS);
        return;
    }
    self->is_leaving = true;
    watch_after(self->drain_timer, LEAVE_TIMEOUT_MS);
    script_send(gateway->daemon.redis, script_gateway_leave(&(struct gateway_leave_args){0},
                                                            on_left, gateway->daemon.loop));
}

static void on_stop(void *arg)
{
    struct lifecycle *self = arg;
    struct gateway *gateway = &self->gateway;
    double timeout_sec = gateway->is_draining ? 0 : gateway->daemon.config->drain_sec;
    log_info(gateway->is_draining ? "stopping now" : "draining");
    gateway->is_draining = true;
    httpd_drain(gateway->httpd);
    self->drain_until_ms = clock_ms() + (int64_t)(timeout_sec * 1000);
    check_drain(self);
}

static void on_heartbeat_reply(void *arg, const struct gateway_heartbeat_reply *reply)
{
    struct lifecycle *self = arg;
    int64_t sent_ms = self->heartbeat_sent_ms;
    self->heartbeat_sent_ms = 0;
    if (reply->verdict != SCRIPT_OK)
        return;
    monitor_on_heartbeat(self->gateway.daemon.monitor);
    key_cache_on_heartbeat(self->gateway.keys, reply->keys_revision, sent_ms);
}

static void on_heartbeat(void *arg)
{
    struct lifecycle *self = arg;
    struct gateway *gateway = &self->gateway;
    struct daemon *daemon = &gateway->daemon;
    bool is_ready = !not_ready_reason(gateway);
    watch_after(self->heartbeat, daemon_heartbeat_ms(daemon) / (is_ready ? 1 : 5));
    if (!gateway->is_draining && !job_client_check(gateway->jobs, self->err))
        on_stop(self);
    if (self->heartbeat_sent_ms || self->is_leaving)
        return;
    struct gateway_heartbeat_args args = {
        .lease_ms = (int64_t)(daemon->config->lease_sec * 1000),
        .daemon = monitor_status(daemon->monitor),
        .status = {.address = httpd_address(gateway->httpd),
                   .state = gateway->is_draining ? "draining"
                            : is_ready           ? "ready"
                                                 : "starting",
                   .connections = (int64_t)httpd_connection_count(gateway->httpd),
                   .requests = gateway->call_count,
                   .keys_revision = key_cache_revision(gateway->keys)}};
    self->heartbeat_sent_ms = clock_ms();
    script_send(daemon->redis, script_gateway_heartbeat(&args, on_heartbeat_reply, self));
}

static void on_keys_loaded(void *arg)
{
    struct lifecycle *self = arg;
    http_calls_end_revoked(&self->gateway);
    watch_soon(self->heartbeat);
}

static void on_request(void *arg, struct httpd_request *request)
{
    struct gateway *gateway = arg;
    struct preview_target target;
    bool is_preview =
        preview_target_read(&target, &gateway->preview, httpd_header(request, "Host"));
    if (e2b_serve(gateway, request, is_preview ? &target : NULL))
        return;
    if (is_preview)
        preview_serve(gateway, request, &target, &e2b_preview_extension);
    else
        api_serve(gateway, request);
}

static void refuse(void *gateway, struct httpd_request *request, int status, const char *message)
{
    http_call_refuse(http_call_new(gateway, request, api_write_error), status,
                     status == HTTP_BAD_REQUEST ? "bad_request" : "too_many_requests", "%s",
                     message);
}

/* Each connection may also need a file or a socket behind the gateway, and for TLS a pair. */
static int64_t allow_connections(const struct config *config)
{
    int64_t wanted = config->gateway_max_connections;
    int64_t each = config->gateway_cert_file ? 4 : 2;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur =
        MAX(limit.rlim_cur, MIN((rlim_t)(each * wanted + SPARE_FILES), limit.rlim_max));
    setrlimit(RLIMIT_NOFILE, &limit);
    int64_t files = (int64_t)MIN(limit.rlim_cur, INT32_MAX);
    int64_t allowed = MIN(wanted, MAX((files - SPARE_FILES) / each, files / 2 / each));
    if (allowed < wanted)
        log_warning("the limit of %lld open files allows %lld connections, not "
                    "gateway_max_connections: raise it (ulimit -n)",
                    (long long)files, (long long)allowed);
    return allowed;
}

static bool read_certificate(struct lifecycle *self, const struct config *config, struct error *err)
{
    if (!config->gateway_cert_file != !config->gateway_key_file)
        return error_set(err, ERROR_SYSTEM, "give both gateway_cert_file and gateway_key_file");
    if (!config->gateway_cert_file)
        return true;
    if (!(self->certificate = config_read_text(config->gateway_cert_file, err)))
        return config_prefix_origin(config, "gateway_cert_file", err);
    self->certificate_key = config_read_text(config->gateway_key_file, err);
    return self->certificate_key || config_prefix_origin(config, "gateway_key_file", err);
}

static bool start(struct lifecycle *self, const struct config *config, struct error *err)
{
    struct gateway *gateway = &self->gateway;
    struct daemon *daemon = &gateway->daemon;
    if (!daemon_open(daemon, "gateway", config, MAX_THREADS, on_stop, self, err) ||
        !preview_base_read(&gateway->preview, config, err) ||
        !read_certificate(self, config, err) || !(gateway->store = store_open(config, err)) ||
        !(gateway->port_tls = tls_context_new(&(struct tls_keys){.skip_verify = true}, err)))
        return false;
    gateway->usages = (struct usages){config, allow_connections(config)};
    struct httpd_options options = {.address = config->gateway_listen,
                                    .max_connections = (size_t)gateway->usages.max_connections,
                                    .certificate = self->certificate,
                                    .key = self->certificate_key,
                                    .on_request = on_request,
                                    .refuse = refuse,
                                    .arg = gateway};
    if (!(gateway->httpd = httpd_open(daemon->loop, &options, err)))
        return error_prefix(err, "gateway_listen");
    if (!monitor_start(daemon, (struct monitored){not_ready_reason, write_metrics, gateway}, err) ||
        !(gateway->jobs = job_client_new(gateway, err)))
        return false;
    gateway->keys = key_cache_new(daemon, gateway->store, on_keys_loaded, self);
    gateway->directory = directory_new(daemon);
    gateway->signers = signer_search_new(gateway);
    self->drain_timer = watch_timer(daemon->loop, check_drain, self);
    self->heartbeat = watch_timer(daemon->loop, on_heartbeat, self);
    watch_soon(self->heartbeat);
    log_info("the API is at %s://%s", self->certificate ? "https" : "http",
             httpd_address(gateway->httpd));
    return true;
}

bool gateway_run(const struct config *config, struct error *err)
{
    struct lifecycle self = {.err = err};
    struct gateway *gateway = &self.gateway;
    bool has_started = start(&self, config, err);
    if (has_started) {
        err->code = ERROR_NONE;
        loop_run(gateway->daemon.loop);
    }
    httpd_free(gateway->httpd);
    daemon_disconnect(&gateway->daemon);
    job_client_free(gateway->jobs);
    key_cache_free(gateway->keys);
    directory_free(gateway->directory);
    signer_search_free(gateway->signers);
    usages_free(&gateway->usages);
    tls_context_free(gateway->port_tls);
    store_cleanup(&gateway->store);
    watch_free(self.heartbeat);
    watch_free(self.drain_timer);
    free(self.certificate);
    free(self.certificate_key);
    daemon_close(&gateway->daemon);
    return has_started && !err->code;
}
