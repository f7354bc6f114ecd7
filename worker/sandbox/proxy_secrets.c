#include "worker/sandbox/proxy_secrets.h"

#include <ctype.h>
#include <string.h>

#include "lib/net/url.h"
#include "lib/net/url_path.h"
#include "lib/util/text.h"

/* Servers or their own proxies may route by these instead of the Host and the target. */
static const char *const routing_headers[] = {
    "Forwarded",          "X-Forwarded-Host", "X-Forwarded-Server",   "X-Forwarded-Port",
    "X-Forwarded-Prefix", "X-Forwarded-Path", "X-Forwarded-Uri",      "X-Host",
    "X-Original-Host",    "X-Original-Url",   "X-Original-Uri",       "X-Rewrite-Url",
    "X-Override-Url",     "X-Script-Name",    "X-Http-Host-Override", NULL};
static const char *const method_headers[] = {"X-Http-Method-Override", "X-Http-Method",
                                             "X-Method-Override", NULL};
static const char *const framing_headers[] = {"Host", "Content-Length", "Transfer-Encoding", NULL};

void server_secrets_find(struct server_secrets *secrets, const struct secret_list *list,
                         const char *host, int64_t port)
{
    for (size_t i = 0; list && i < list->count; i++) {
        if (!secret_is_for(&list->items[i], host, port))
            continue;
        secrets->items = mem_grow(secrets->items, secrets->count, sizeof *secrets->items);
        secrets->items[secrets->count++] = (struct loaded_secret){&list->items[i]};
    }
}

void server_secrets_read(struct server_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        struct loaded_secret *loaded = &secrets->items[i];
        struct error err;
        loaded->value = secret_read(loaded->secret, &err);
        loaded->failure = loaded->value ? NULL : mem_strdup(err.message);
    }
}

void server_secrets_free(struct server_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        free(secrets->items[i].value);
        free(secrets->items[i].failure);
    }
    free(secrets->items);
    *secrets = (struct server_secrets){0};
}

static int fold(char letter)
{
    return isalnum((unsigned char)letter) ? tolower((unsigned char)letter) : letter ? '-' : 0;
}

/* CGI and its descendants give "X-Key" and "X_Key" the same name. */
static bool is_same_name(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++)
        b++;
    return !*a && !*b;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && !is_same_name(name, *names))
        names++;
    return *names;
}

static bool is_for_server(const struct client_request *request, const struct secret *secret)
{
    const char *given = headers_get(&request->headers, "Host");
    if (!given)
        return true;
    const char *colon = strrchr(given, ':');
    bool has_port = colon && !strchr(colon, ']');
    AUTO_FREE char *host = mem_strndup(given, has_port ? (size_t)(colon - given) : strlen(given));
    AUTO_FREE char *port = mem_printf(":%d", (int)secret->port);
    return secret_is_for(secret, host, secret->port) && (!has_port || text_equal(colon, port));
}

static bool mentions_trace(const char *text)
{
    return strcasestr(text, "TRACE") || strcasestr(text, "TRACK");
}

/* Frameworks take a parameter such as _method for the method. Text with a NUL counts as a match. */
static bool query_asks_for_trace(const char *target)
{
    AUTO_FREE char *query = mem_strdup(strchr(target, '?'));
    for (char *rest = query, *pair; (pair = strsep(&rest, "?&;"));) {
        AUTO_FREE char *name = url_unescape(strsep(&pair, "="), true);
        if (!pair || (name && !strcasestr(name, "_method") && !strcasestr(name, "method-override")))
            continue;
        AUTO_FREE char *value = url_unescape(pair, true);
        if (!value || mentions_trace(value))
            return true;
    }
    return false;
}

/* A server answers those methods with the request's own headers. */
static bool may_be_trace(const struct client_request *request)
{
    HEADERS_EACH (name, &request->headers)
        if (is_among(name, method_headers) && mentions_trace(headers_next(name)))
            return true;
    return mentions_trace(request->method) || query_asks_for_trace(request->target);
}

/* Why a request whose path starts with the secret's must go without it, or NULL. */
static const char *find_objection(const struct client_request *request, struct bytes path,
                                  const struct secret *secret)
{
    if (may_be_trace(request))
        return "its method is TRACE, or could be taken for that";
    if (secret->path && !url_path_is_unambiguous(path))
        return "its path has a dot segment, or once decoded one of ;\\%?# or a character outside "
               "printable ASCII, by which it could leave the secret's";
    if (secret->path && headers_get(&request->headers, "Destination"))
        return "its Destination could be outside the secret's path";
    return NULL;
}

struct selection {
    const struct loaded_secret *items[2 * MAX_SECRETS];
    size_t count;
    const char *objection;
};

static bool has_header(const struct selection *selection, const char *name)
{
    for (size_t i = 0; i < selection->count; i++)
        if (is_same_name(selection->items[i]->secret->header, name))
            return true;
    return false;
}

static void select_for(struct selection *selection, const struct server_secrets *secrets,
                       const struct client_request *request)
{
    struct bytes path = {request->target, strcspn(request->target, "?")};
    for (size_t i = 0; i < MIN(secrets->count, COUNT_OF(selection->items)); i++) {
        const struct secret *secret = secrets->items[i].secret;
        if (has_header(selection, secret->header) ||
            (secret->path && !url_path_has_prefix(path, secret->path)))
            continue;
        const char *objection = find_objection(request, path, secret);
        if (objection)
            selection->objection = objection;
        else
            selection->items[selection->count++] = &secrets->items[i];
    }
}

static bool is_passed_on(const struct client_request *request, const struct selection *selection,
                         const char *name)
{
    return !headers_is_per_hop(name) && !is_among(name, framing_headers) &&
           !headers_have_token(&request->headers, "Connection", name) &&
           !has_header(selection, name) && !(selection->count && is_among(name, routing_headers));
}

/* The secrets come before all that the sandbox wrote, so that none of that can enclose them. */
static void write_head(const struct client_request *request, const struct selection *selection,
                       const char *server, struct buf *out)
{
    buf_printf(out, "%s %s HTTP/1.%d\r\nHost: %s\r\nConnection: close\r\n", request->method,
               request->target, request->minor_version, server);
    for (size_t i = 0; i < selection->count; i++)
        buf_printf(out, "%s: %s\r\n", selection->items[i]->secret->header,
                   selection->items[i]->value);
    if (request->is_chunked)
        buf_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (request->length >= 0)
        buf_printf(out, "Content-Length: %lld\r\n", (long long)request->length);
    HEADERS_EACH (name, &request->headers)
        if (is_passed_on(request, selection, name))
            buf_printf(out, "%s: %s\r\n", name, headers_next(name));
    buf_add_text(out, "\r\n");
}

static struct head_verdict refuse(int status, const char *server, const char *why)
{
    return (struct head_verdict){status,
                                 mem_printf("boxfleet refused a request to %s: %s", server, why)};
}

struct head_verdict server_secrets_write_head(const struct server_secrets *secrets,
                                              const struct client_request *request, struct buf *out)
{
    AUTO_FREE char *server = secret_server(secrets->items->secret);
    if (!is_for_server(request, secrets->items->secret))
        return refuse(421, server, "its Host header names another server");
    if (strcasecmp(request->method, "CONNECT") == 0 ||
        headers_have_token(&request->headers, "Upgrade", "websocket"))
        return refuse(501, server, "a server that has a secret takes no WebSocket or CONNECT");

    struct selection selection = {0};
    select_for(&selection, secrets, request);
    for (size_t i = 0; i < selection.count; i++)
        if (!selection.items[i]->value)
            return (struct head_verdict){502,
                                         mem_printf("boxfleet could not read the secret for %s: %s",
                                                    server, selection.items[i]->failure)};
    write_head(request, &selection, server, out);
    if (!selection.objection)
        return (struct head_verdict){.has_secret = selection.count};
    return (struct head_verdict){0,
                                 mem_printf("boxfleet sent a request to %s without its secret: %s",
                                            server, selection.objection),
                                 selection.count};
}
