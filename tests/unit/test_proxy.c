#include <string.h>

#include "tests/unit/unit.h"
#include "worker/sandbox/proxy_request.h"

#define END " HTTP/1.1\r\n\r\n"

static const struct {
    const char *text;
    const char *host; /* NULL if it is malformed */
    const char *port;
} requests[] = {
    {"CONNECT docs.test:443" END, "docs.test", "443"},
    {"CONNECT [2001:db8::1]:08443 HTTP/1.0\n\n", "2001:db8::1", "8443"},
    {"GET HTTP://Example.com" END, "Example.com", "80"},
    {"PUT http://example.com:81?a@b" END, "example.com", "81"},
    {"CONNECT docs.test" END},
    {"CONNECT docs.test:0" END},
    {"CONNECT docs.test:65536" END},
    {"CONNECT docs.test:443/x" END},
    {"CONNECT [::1:443" END},
    {"CONNECT :443" END},
    {"GET http://docs.test@other.example/" END},
    {"GET http://docs.test:80@other.example/" END},
    {"GET http://other.example#.docs.test/" END},
    {"GET http://other.example\\.docs.test/" END},
    {"GET http://other%2eexample/" END},
    {"GET https://docs.test/" END},
    {"GET /index.html" END},
    {"GET http://docs.test/ HTTP/2\r\n\r\n"},
    {"GET http://docs.test/ HTTP/1.1\r\n , other\r\n\r\n"},
    {"GET http://docs.test/ HTTP/1.1\r\nHost : other.example\r\n\r\n"},
    {"GET\r\n\r\n"},
    {"\x16\x03\x01"},
};

START_TEST(the_host_is_plain_or_the_request_is_malformed)
{
    struct proxy_request request;
    enum proxy_parse parsed = proxy_request_read(&request, bytes_of(requests[_i].text));
    buf_free(&request.head);
    ck_assert_int_eq(parsed, requests[_i].host ? PROXY_COMPLETE : PROXY_MALFORMED);
    if (requests[_i].host) {
        ck_assert_str_eq(request.host, requests[_i].host);
        ck_assert_str_eq(request.port, requests[_i].port);
    }
}
END_TEST

START_TEST(the_server_gets_the_host_that_was_checked)
{
    const char *text =
        "POST http://a.example:81?q HTTP/1.1\r\nhost: b.example\r\nProxy-Authorization: x\r\n"
        "Connection: keep-alive\r\nContent-Length: 4\r\n\r\nbody";
    struct proxy_request request;
    for (size_t len = 0; len < strlen(text) - 4; len++)
        ck_assert_int_eq(proxy_request_read(&request, (struct bytes){text, len}), PROXY_PARTIAL);
    ck_assert_int_eq(proxy_request_read(&request, bytes_of(text)), PROXY_COMPLETE);
    ck_assert_str_eq(text + request.len, "body");
    ck_assert_str_eq(buf_text(&request.head), "POST /?q HTTP/1.1\r\nHost: a.example:81\r\n"
                                              "Connection: close\r\nContent-Length: 4\r\n\r\n");
    buf_free(&request.head);
}
END_TEST

START_TEST(a_head_is_bounded_and_has_no_nul)
{
    static const char hidden[] = "GET http://a/\0 HTTP/1.1\r\n\r\n";
    struct proxy_request request;
    AUTO_FREE char *endless = mem_printf("GET http://a/%*s" END, (int)PROXY_HEAD_MAX, "");
    ck_assert_int_eq(proxy_request_read(&request, bytes_of(endless)), PROXY_MALFORMED);
    ck_assert_int_eq(proxy_request_read(&request, (struct bytes){hidden, sizeof hidden - 1}),
                     PROXY_MALFORMED);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, the_host_is_plain_or_the_request_is_malformed, requests);
    tcase_add_test(tests, the_server_gets_the_host_that_was_checked);
    tcase_add_test(tests, a_head_is_bounded_and_has_no_nul);
}
