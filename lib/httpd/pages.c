#include "lib/httpd/pages.h"

#include "lib/util/text.h"

#define MAX_CONNECTIONS 64

void pages_reply(struct httpd_request *request, int status, const char *type, struct bytes body)
{
    static const char *const security_headers[][2] = {
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Content-Security-Policy",
         "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
         "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
         "require-trusted-types-for 'script'"},
    };
    for (size_t i = 0; i < COUNT_OF(security_headers); i++)
        httpd_add_header(request, security_headers[i][0], security_headers[i][1]);
    httpd_reply(request, status, type, body);
}

static void refuse(void *arg, struct httpd_request *request, int status, const char *message)
{
    (void)arg;
    AUTO_FREE char *line = mem_printf("%s\n", message);
    pages_reply(request, status, TYPE_TEXT, bytes_of(line));
}

struct httpd *pages_open(struct loop *loop, const char *address, httpd_fn *fn, void *arg,
                         struct error *err)
{
    struct httpd_options options = {.address = address,
                                    .max_connections = MAX_CONNECTIONS,
                                    .on_request = fn,
                                    .refuse = refuse,
                                    .arg = arg};
    return httpd_open(loop, &options, err);
}

bool pages_check_method(struct httpd_request *request)
{
    if (text_in(httpd_method(request), (const char *[]){"GET", "HEAD", NULL}))
        return true;
    httpd_add_header(request, "Allow", "GET, HEAD");
    refuse(NULL, request, HTTP_METHOD_NOT_ALLOWED, "this server is read-only");
    return false;
}
