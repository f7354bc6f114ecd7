/* A server gets one request, for the host that was checked, however the client's bytes arrive. */
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"
#include "worker/sandbox/proxy_request.h"

/* As a lenient server reads it. */
static bool is_header(const char *line, const char *name)
{
    size_t len = strlen(name);
    line += strspn(line, " \t\v\f");
    return strncasecmp(line, name, len) == 0 && line[len + strspn(line + len, " \t\v\f")] == ':';
}

static void check_head(const struct proxy_request *request)
{
    const char *head = buf_text(&request->head);
    assert(strstr(head, "\r\n\r\n") == head + request->head.len - 4);
    assert(strchr(head, ' ')[1] == '/');
    int hosts = 0;
    int connections = 0;
    for (const char *line = head; *line; line = strchr(line, '\n') + 1) {
        assert(text_starts(line + strcspn(line, "\r\n"), "\r\n"));
        assert(!is_header(line, "Proxy-Authorization"));
        connections += is_header(line, "Connection");
        if (!is_header(line, "Host"))
            continue;
        hosts++;
        const char *host = line + strlen("Host: ") + text_starts(line, "Host: [");
        assert(text_starts(host, request->host) && strchr("]:\r", host[strlen(request->host)]));
    }
    assert(hosts == 1 && connections == 1);
}

void fuzz(struct bytes input)
{
    struct proxy_request request;
    enum proxy_parse parsed = proxy_request_read(&request, input);
    AUTO_BUF struct buf head = request.head;
    assert(parsed != PROXY_PARTIAL || input.len < PROXY_HEAD_MAX);
    if (parsed != PROXY_COMPLETE)
        return;
    long port = strtol(request.port, NULL, 10);
    assert(port > 0 && port < 65536 && request.len <= input.len);
    assert(*request.host && !strpbrk(request.host, " \t\r\n/\\@%,*[]"));
    if (request.is_connect)
        assert(!head.len);
    else
        check_head(&request);

    struct proxy_request other;
    parsed = proxy_request_read(&other, (struct bytes){input.data, request.len - 1});
    assert(parsed == PROXY_PARTIAL);
    parsed = proxy_request_read(&other, (struct bytes){input.data, request.len});
    assert(parsed == PROXY_COMPLETE && text_equal(other.host, request.host));
    assert(are_same(buf_bytes(&other.head), buf_bytes(&head)));
    buf_free(&other.head);
}
