/* A request opens a private port only with its token or cookie, and the sandbox gets neither. The
 * input is a target, and then a line for each header's name and for its value. Those are also taken
 * as a response's, whose cookies must stay with its own origin. */
#include "gateway/ports/access.h"
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"

#define SECRET "secret"
#define TOKEN_IN_QUERY TOKEN_PARAMETER "="

static void check_forwarded(const struct port_request *request, const char *token,
                            const char *cookie)
{
    AUTO_BUF struct buf head = {0};
    access_write_request(request, true, &head);
    AUTO_FREE char *target = access_clean_target(request->target);
    const char *query = strchr(target, '?');
    assert(!query ||
           !(text_starts(query + 1, TOKEN_IN_QUERY) || strstr(query, "&" TOKEN_IN_QUERY)));
    int hosts = 0;
    for (const char *line = strchr(buf_text(&head), '\n') + 1; *line;
         line = strchr(line, '\n') + 1) {
        size_t len = strcspn(line, "\r\n");
        size_t name_len = strcspn(line, ":");
        assert(name_len < len && text_starts(line + len, "\r\n"));
        AUTO_FREE char *value = mem_strndup(line + name_len, len - name_len);
        assert(!strstr(value, token) && !strstr(value, cookie));
        hosts += strncasecmp(line, "Host:", strlen("Host:")) == 0;
        assert(strncasecmp(line, "Content-Length:", strlen("Content-Length:")) != 0);
    }
    assert(hosts == 1);
}

static void check_response(const struct buf *headers)
{
    AUTO_BUF struct buf allowed = {0};
    access_filter_response(headers, &allowed);
    HEADERS_EACH (name, &allowed) {
        if (strcasecmp(name, "Set-Cookie") != 0)
            continue;
        for (const char *at = headers_next(name); (at = strchr(at, ';')); at++)
            assert(strncasecmp(at + 1 + strspn(at + 1, " \t"), "Domain=", strlen("Domain=")) != 0);
    }
}

void fuzz(struct bytes input)
{
    static const struct exposure exposure = {.port = 80, .secret = SECRET};
    struct mac token = exposure_token(&exposure);
    struct mac cookie = mac_of(SECRET, "cookie 80");
    AUTO_FREE char *text = mem_strndup(input.data, input.len);
    bool has_secret = strstr(text, token.text) || strstr(text, cookie.text);
    char *rest = text;
    const char *target = strsep(&rest, "\n");
    AUTO_BUF struct buf headers = {0};
    headers_add(&headers, "Host", "80-id.localhost");
    for (const char *name; (name = strsep(&rest, "\n")) && rest;) {
        const char *value = strsep(&rest, "\n");
        if (*name && !strchr(name, ':')) /* as the HTTP server has it */
            headers_add(&headers, name, value);
    }
    struct port_request request = {"GET", target, &headers, "X-Other", 80, &exposure};
    assert(has_secret || access_credential(&request) == CREDENTIAL_NONE);
    check_forwarded(&request, token.text, cookie.text);
    check_response(&headers);
}
