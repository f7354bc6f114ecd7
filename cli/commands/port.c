/* boxfleet port */
#include <stdio.h>
#include <string.h>

#include "cli/client/forward.h"
#include "cli/client/job_client.h"
#include "cli/common/output.h"
#include "lib/fs/fs.h"
#include "lib/net/listen.h"
#include "lib/util/text.h"
#include "proto/port.h"

static json_object *run(const struct invocation *call, struct client *client, const char *op,
                        const char *port, struct error *err)
{
    AUTO_JS json_object *job = client_new_job(client, "port", op);
    js_set_bool(job, "parallel", true);
    if (port)
        js_set_str(job, "port", port);
    if (text_equal(op, "expose")) {
        js_copy_member(job, call->options, "public");
        js_copy_member(job, call->options, "host");
        if (js_bool(call->options, "https"))
            js_push_str(js_array(job, "https_ports"), port);
    }
    json_object *result = client_run_job(client, job, "waiting for the session", err);
    result_log_warnings(result);
    return result;
}

static bool run_and_print(const struct invocation *call, const char *op, struct error *err)
{
    AUTO_CLIENT struct client *client = client_open(call, err);
    const char *port = text_equal(op, "list") ? NULL : js_str_at(call->words, 1);
    AUTO_JS json_object *result = client ? run(call, client, op, port, err) : NULL;
    if (!result)
        return false;
    json_object *ports = js_get(result, "ports");
    if (js_bool(call->options, "json"))
        print_json(ports ? ports : result);
    else if (js_str(result, "url"))
        print_line("%s", js_str(result, "url"));
    else if (js_len(ports))
        print_table(ports, COLUMNS({"PORT", "port"}, {"URL", "url"}));
    else if (ports)
        print_line("The session has no exposed ports.");
    return true;
}

/* Exposing a port again could end the token or the public URL that others use. */
static json_object *find_or_expose(const struct invocation *call, const char *port,
                                   struct error *err)
{
    AUTO_CLIENT struct client *client = client_open(call, err);
    AUTO_JS json_object *listed = client ? run(call, client, "list", NULL, err) : NULL;
    if (!listed)
        return NULL;
    const json_object *ports = js_get(listed, "ports");
    for (size_t i = 0; i < js_len(ports); i++)
        if (js_int(js_at(ports, i), "port", 0) == port_parse(bytes_of(port)))
            return json_object_get(js_at(ports, i));
    return run(call, client, "expose", port, err);
}

static int forward(const struct invocation *call, const char *ports, struct error *err)
{
    const char *colon = strchr(ports, ':');
    const char *port = colon ? colon + 1 : ports;
    struct bytes local = {ports, strcspn(ports, ":")};
    if (!port_parse(bytes_of(port)) || !(port_parse(local) || bytes_equal(local, bytes_of("0"))))
        return usage_error(err, "\"%s\" is not PORT or LOCAL:PORT, nor expose, list or close",
                           ports);
    AUTO_FREE char *wanted = mem_printf("127.0.0.1:%d", port_parse(local));
    AUTO_FD int listener = listen_on(wanted, err);
    AUTO_JS json_object *exposure = listener >= 0 ? find_or_expose(call, port, err) : NULL;
    if (!exposure)
        return EXIT_FAILURE;
    AUTO_FREE char *address = listen_address(listener);
    print_line("Forwarding %s to port %s", address, port);
    fflush(stdout);
    struct forward_target target = {js_str_or(exposure, "origin", ""),
                                    js_str_or(exposure, "token", "")};
    return forward_run(listener, &target, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_port(struct invocation *call, struct error *err)
{
    const char *first = js_str_at(call->words, 0);
    bool takes_port = text_equal(first, "expose") || text_equal(first, "close");
    if (!js_str(call->options, "session") || js_len(call->words) != 1U + takes_port)
        return usage_error(err,
                           "give -s SESSION, and [LOCAL:]PORT, expose PORT, list or close PORT");
    if (!text_equal(first, "expose") &&
        (js_get(call->options, "public") || js_get(call->options, "host") ||
         js_get(call->options, "https")))
        return usage_error(err, "--public, --host and --https are for `port expose`");
    if (!option_tenant(call, err))
        return EXIT_FAILURE;
    if (takes_port || text_equal(first, "list"))
        return run_and_print(call, first, err) ? EXIT_SUCCESS : EXIT_FAILURE;
    return forward(call, first, err);
}
