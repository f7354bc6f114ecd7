#include <arpa/inet.h>

#include "lib/net/hosts.h"
#include "tests/unit/unit.h"

#define RULES "files.example.com, *.cdn.example 10.1.2.3,fd00::7"

struct example {
    const char *text;
    bool allowed;
};

static const struct example names[] = {
    {"files.example.com", true},
    {"FILES.Example.com.", true},
    {"a.files.example.com", false},
    {"files.example.com.evil.example", false},
    {"files.example.co", false},
    {"a.cdn.example", true},
    {"a.b.cdn.example", true},
    {"cdn.example", false},
    {"evilcdn.example", false},
    {".cdn.example", false},
    {"evil.example/.cdn.example", false},
    {"*.cdn.example", false},
    {"10.1.2.3", true},
    {"[::ffff:10.1.2.3]", true},
    {"[fd00:0::7]", true},
    {"10.1.2.4", false},
    {"", false},
    {"[", false},
};

START_TEST(a_name_must_be_listed)
{
    ck_assert_int_eq(hosts_allow_name(RULES, names[_i].text), names[_i].allowed);
    ck_assert(!hosts_allow_name(NULL, names[_i].text));
}
END_TEST

static const struct example addresses[] = {
    {"11.0.0.1", true},
    {"172.15.255.255", true},
    {"172.32.0.0", true},
    {"2600::1", true},
    {"::ffff:11.0.0.1", true},
    {"64:ff9b::11.0.0.1", true},
    {"10.1.2.3", true},
    {"fd00::7", true},
    {"10.1.2.4", false},
    {"0.0.0.0", false},
    {"127.8.9.1", false},
    {"169.254.1.1", false},
    {"172.16.0.0", false},
    {"172.31.255.255", false},
    {"192.168.1.1", false},
    {"100.64.0.1", false},
    {"224.0.0.1", false},
    {"255.255.255.255", false},
    {"::", false},
    {"::1", false},
    {"fe80::1", false},
    {"fd00::8", false},
    {"ff02::1", false},
    {"::ffff:127.0.0.1", false},
    {"::127.0.0.1", false},
    {"64:ff9b::10.0.0.1", false},
    {"2002:7f00:1::", false},
};

START_TEST(an_address_must_be_public_or_listed)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    bool is_ipv4 = inet_pton(AF_INET, addresses[_i].text, &ipv4.sin_addr) == 1;
    ck_assert(is_ipv4 || inet_pton(AF_INET6, addresses[_i].text, &ipv6.sin6_addr) == 1);
    const struct sockaddr *address = is_ipv4 ? (struct sockaddr *)&ipv4 : (struct sockaddr *)&ipv6;
    ck_assert_int_eq(hosts_allow_address(RULES, address), addresses[_i].allowed);
}
END_TEST

static const struct example rules[] = {
    {RULES, true},
    {"", true},
    {"*", false},
    {"*.", false},
    {"a.*.example", false},
    {"https://example.com", false},
    {"example.com:443", false},
    {"10.0.0.0/8", false},
};

START_TEST(a_rule_that_would_never_match_is_refused)
{
    struct error err;
    ck_assert_int_eq(hosts_check(rules[_i].text, &err), rules[_i].allowed);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, a_name_must_be_listed, names);
    ADD_TABLE(tests, an_address_must_be_public_or_listed, addresses);
    ADD_TABLE(tests, a_rule_that_would_never_match_is_refused, rules);
}
