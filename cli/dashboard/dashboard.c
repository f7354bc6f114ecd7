/* boxfleet dashboard */
#include "cli/dashboard/dashboard.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "cli/client/admin.h"
#include "cli/common/command.h"
#include "cli/dashboard/api.h"
#include "lib/httpd/pages.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "service/daemon.h"

#define TYPE_SCRIPT "text/javascript; charset=utf-8"

extern const char embedded_index_html[], embedded_page_css[], embedded_page_js[], embedded_dom_js[],
    embedded_format_js[], embedded_chart_js[], embedded_trends_js[], embedded_overview_js[],
    embedded_lists_js[], embedded_server_js[];

static const struct {
    const char *path;
    const char *type;
    const char *text;
} files[] = {
    {"/", "text/html; charset=utf-8", embedded_index_html},
    {"/page.css", "text/css; charset=utf-8", embedded_page_css},
    {"/page.js", TYPE_SCRIPT, embedded_page_js},
    {"/dom.js", TYPE_SCRIPT, embedded_dom_js},
    {"/format.js", TYPE_SCRIPT, embedded_format_js},
    {"/chart.js", TYPE_SCRIPT, embedded_chart_js},
    {"/trends.js", TYPE_SCRIPT, embedded_trends_js},
    {"/overview.js", TYPE_SCRIPT, embedded_overview_js},
    {"/lists.js", TYPE_SCRIPT, embedded_lists_js},
    {"/server.js", TYPE_SCRIPT, embedded_server_js},
    {"/healthz", TYPE_TEXT, "ok\n"},
};

struct dashboard {
    struct httpd *httpd;
    struct api *api;
    const json_object *hosts;
};

/* Guards against DNS rebinding, by which another site could have a browser read the dashboard. That
 * attack cannot use an IP address or localhost as the host. */
static bool is_allowed_host(const struct dashboard *self, const char *header)
{
    bool is_v6 = *header == '[';
    AUTO_FREE char *host = mem_strndup(header + is_v6, strcspn(header + is_v6, is_v6 ? "]" : ":"));
    struct in6_addr address;
    bool is_allowed = inet_pton(is_v6 ? AF_INET6 : AF_INET, host, &address) == 1 ||
                      strcasecmp(host, "localhost") == 0;
    for (size_t i = 0; i < js_len(self->hosts); i++)
        is_allowed |= strcasecmp(host, js_str_at(self->hosts, i)) == 0;
    return is_allowed;
}

static void on_request(void *arg, struct httpd_request *request)
{
    struct dashboard *self = arg;
    const char *host = httpd_header(request, "Host");
    if (!pages_check_method(request))
        return;
    if (host && !is_allowed_host(self, host)) {
        pages_reply(request, HTTP_FORBIDDEN, TYPE_TEXT,
                    bytes_of("the dashboard does not go by this name: start it with "
                             "--allow-host NAME\n"));
        return;
    }
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (text_equal(httpd_path(request), files[i].path)) {
            pages_reply(request, HTTP_OK, files[i].type, bytes_of(files[i].text));
            return;
        }
    if (!api_handle(self->api, request))
        pages_reply(request, HTTP_NOT_FOUND, TYPE_TEXT, bytes_of("the dashboard is at /\n"));
}

struct dashboard *dashboard_open(struct loop *loop, const struct config *config,
                                 const char *address, const json_object *hosts, struct error *err)
{
    AUTO_FREE struct dashboard *self = mem_alloc(sizeof *self);
    if (!(self->httpd = pages_open(loop, address, on_request, self, err)))
        return NULL;
    self->api = api_new(loop, config);
    self->hosts = hosts;
    return STEAL(self);
}

void dashboard_print_address(const struct dashboard *dashboard)
{
    printf("The dashboard is at http://%s/\n", httpd_address(dashboard->httpd));
    fflush(stdout);
}

void dashboard_free(struct dashboard *dashboard)
{
    if (!dashboard)
        return;
    api_free(dashboard->api);
    httpd_free(dashboard->httpd);
    free(dashboard);
}

static void stop(void *loop)
{
    loop_stop(loop);
}

int command_dashboard(struct invocation *call, struct error *err)
{
    /* Fail on an invalid URL, but start even if Redis is down. */
    struct redis *probe = admin_connect(&call->config, err);
    if (!probe)
        return EXIT_FAILURE;
    redis_free(probe);

    struct loop *loop = loop_new();
    struct watch *signals[] = {watch_signal(loop, SIGINT, stop, loop),
                               watch_signal(loop, SIGTERM, stop, loop)};
    /* Use only the flag: `listen` in a shared config file is the daemons' metrics address. */
    struct dashboard *dashboard =
        dashboard_open(loop, &call->config, js_str_or(call->options, "listen", DASHBOARD_ADDRESS),
                       js_get(call->options, "allow_host"), err);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        watch_start(signals[i]);
    if (dashboard) {
        log_setup_from(&call->config, "dashboard");
        log_info("the dashboard is at http://%s/", httpd_address(dashboard->httpd));
        mem_set(&call->config.log_level, "error"); /* the page itself shows when Redis is down */
        log_setup_from(&call->config, "dashboard");
        loop_run(loop);
    }
    dashboard_free(dashboard);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        watch_free(signals[i]);
    loop_free(loop);
    return err->code ? EXIT_FAILURE : EXIT_SUCCESS;
}
