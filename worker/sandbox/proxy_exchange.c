#include "worker/sandbox/proxy_exchange.h"

#include <string.h>

#include "lib/util/text.h"
#include "worker/sandbox/proxy_request.h"

/* Takes over `message`. */
static void fail(struct proxy_exchange *exchange, int status, char *message)
{
    if (!http_response_has_head(&exchange->response))
        proxy_write_refusal(&exchange->to_client, status, message);
    exchange->is_failed = true;
    buf_free(&exchange->to_server);
    free(exchange->warning);
    exchange->warning = message;
}

void proxy_exchange_fail(struct proxy_exchange *exchange, int status, const char *what,
                         const char *why)
{
    AUTO_FREE char *server = secret_server(exchange->secrets.items->secret);
    fail(exchange, status, mem_printf("boxfleet %s %s: %s", what, server, why));
}

static void forward_head(struct proxy_exchange *exchange)
{
    struct head_verdict verdict =
        server_secrets_write_head(&exchange->secrets, &exchange->request, &exchange->to_server);
    exchange->response.answers_head = text_equal(exchange->request.method, "HEAD");
    exchange->has_secret = verdict.has_secret;
    if (verdict.refusal)
        fail(exchange, verdict.refusal, verdict.message);
    else
        exchange->warning = verdict.message;
}

/* Chunks are written anew, so that the server sees none of the client's framing. */
static void forward_body(struct proxy_exchange *exchange, struct bytes body)
{
    struct buf *out = &exchange->to_server;
    if (!exchange->request.is_chunked) {
        buf_add(out, body.data, body.len);
    } else if (body.len || exchange->request.state == CLIENT_COMPLETE) {
        buf_printf(out, "%zx\r\n", body.len);
        buf_add(out, body.data, body.len);
        buf_add_text(out, "\r\n");
    }
}

void proxy_exchange_on_request(struct proxy_exchange *exchange)
{
    struct client_request *request = &exchange->request;
    struct bytes input = buf_bytes(&exchange->from_client);
    while (!exchange->is_failed && request->state != CLIENT_COMPLETE) {
        struct bytes body;
        struct error err;
        bool had_head = client_request_has_head(request);
        enum client_step step = client_request_read(request, &input, &body, &err);
        if (step == CLIENT_NEEDS_INPUT) {
            buf_consume(&exchange->from_client, exchange->from_client.len - input.len);
            return;
        }
        if (step == CLIENT_MALFORMED)
            proxy_exchange_fail(exchange, 400, "refused a request to", err.message);
        else if (had_head)
            forward_body(exchange, body);
        else if (client_request_has_head(request))
            forward_head(exchange);
    }
    buf_free(&exchange->from_client);
}

/* Of an interim response or the final one. Alt-Svc would send the client past the secret. */
static void write_response_head(struct proxy_exchange *exchange)
{
    struct buf *out = &exchange->to_client;
    buf_printf(out, "%s\r\n", exchange->status_line);
    HEADERS_EACH (name, &exchange->response.headers)
        if (strcasecmp(name, "Connection") != 0 && strcasecmp(name, "Keep-Alive") != 0 &&
            strcasecmp(name, "Alt-Svc") != 0)
            buf_printf(out, "%s: %s\r\n", name, headers_next(name));
    if (http_response_has_head(&exchange->response))
        buf_add_text(out, "Connection: close\r\n");
    buf_add_text(out, "\r\n");
}

/* git, for one, would only say that it cannot ask for a user name. */
static void warn_of_refusal(struct proxy_exchange *exchange)
{
    if (exchange->response.status != 401 || exchange->warning)
        return;
    AUTO_FREE char *server = secret_server(exchange->secrets.items->secret);
    exchange->warning =
        mem_printf("%s answered 401 to a request %s", server,
                   exchange->has_secret ? "with boxfleet's secret, which may be wrong or expired"
                                        : "to which none of boxfleet's secrets for it applies");
}

/* False if it needs more input. */
static bool read_response_line(struct proxy_exchange *exchange, struct bytes *input)
{
    struct http_response *response = &exchange->response;
    bool is_status_line = response->state == RESPONSE_STATUS_LINE;
    const char *line = input->data;
    struct bytes body;
    struct error err;
    enum response_step step = http_response_read(response, input, &body, &err);
    if (step == RESPONSE_NEEDS_INPUT)
        return false;
    if (step == RESPONSE_MALFORMED || response->status == HTTP_SWITCHING) {
        proxy_exchange_fail(exchange, 502, "refused a response from",
                            step == RESPONSE_MALFORMED ? err.message : "it switches protocols");
    } else if (is_status_line) {
        free(exchange->status_line);
        exchange->status_line = mem_strndup(line, strcspn(line, "\r\n"));
    } else if (response->state != RESPONSE_HEADERS) {
        write_response_head(exchange);
        warn_of_refusal(exchange);
    }
    return true;
}

/* The body passes as it is, since the client finds its end, and nothing follows it. */
void proxy_exchange_on_response(struct proxy_exchange *exchange)
{
    struct bytes input = buf_bytes(&exchange->from_server);
    while (!exchange->is_failed && !http_response_has_head(&exchange->response))
        if (!read_response_line(exchange, &input)) {
            buf_consume(&exchange->from_server, exchange->from_server.len - input.len);
            return;
        }
    if (!exchange->is_failed)
        buf_add(&exchange->to_client, input.data, input.len);
    buf_truncate(&exchange->from_server, 0);
}

void proxy_exchange_free(struct proxy_exchange *exchange)
{
    server_secrets_free(&exchange->secrets);
    buf_free(&exchange->from_client);
    buf_free(&exchange->to_server);
    buf_free(&exchange->from_server);
    buf_free(&exchange->to_client);
    client_request_free(&exchange->request);
    http_response_free(&exchange->response);
    mem_set(&exchange->status_line, NULL);
    mem_set(&exchange->warning, NULL);
}
