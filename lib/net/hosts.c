#include "lib/net/hosts.h"

#include <arpa/inet.h>
#include <string.h>

#include "lib/util/text.h"

#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define IPV4_AT 12 /* the offset of an IPv4 address in its IPv6 form */

struct range {
    const char *first;
    int bits;
};

/* IPv4 addresses are compared in their IPv4-mapped IPv6 form. */
static struct in6_addr map_ipv4(const void *ipv4)
{
    struct in6_addr address = {.s6_addr = {[10] = 0xFF, [11] = 0xFF}};
    memcpy(address.s6_addr + IPV4_AT, ipv4, sizeof(struct in_addr));
    return address;
}

static bool parse_address(const char *text, struct in6_addr *address)
{
    struct in_addr ipv4;
    if (inet_pton(AF_INET, text, &ipv4) == 1) {
        *address = map_ipv4(&ipv4);
        return true;
    }
    bool bracketed = *text == '[' && text_ends(text, "]");
    AUTO_FREE char *bare = bracketed ? mem_strndup(text + 1, strlen(text) - 2) : mem_strdup(text);
    return inet_pton(AF_INET6, bare, address) == 1;
}

static bool is_within(const struct in6_addr *address, struct range range)
{
    struct in6_addr first;
    if (!parse_address(range.first, &first))
        abort();
    int bits = range.bits + (strchr(range.first, ':') ? 0 : 8 * IPV4_AT);
    for (int bit = 0; bit < bits; bit++)
        if ((address->s6_addr[bit / 8] ^ first.s6_addr[bit / 8]) & (0x80 >> (bit % 8)))
            return false;
    return true;
}

static bool is_public(struct in6_addr address)
{
    static const struct range special[] = {
        {"0.0.0.0", 8},      {"10.0.0.0", 8},    {"100.64.0.0", 10},   {"127.0.0.0", 8},
        {"169.254.0.0", 16}, {"172.16.0.0", 12}, {"192.0.0.0", 24},    {"192.0.2.0", 24},
        {"192.168.0.0", 16}, {"198.18.0.0", 15}, {"198.51.100.0", 24}, {"203.0.113.0", 24},
        {"224.0.0.0", 3},    {"2001::", 23},     {"2001:db8::", 32},   {"2002::", 16},
    };
    if (is_within(&address,
                  (struct range){"64:ff9b::", 96})) /* NAT64: check the embedded address */
        address = map_ipv4(address.s6_addr + IPV4_AT);
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (is_within(&address, special[i]))
            return false;
    return is_within(&address, (struct range){"0.0.0.0", 0}) ||
           is_within(&address, (struct range){"2000::", 3});
}

/* Replaces *rule with the next item of the list. At the end it returns false. */
static bool next_rule(const char **rules, char **rule)
{
    const char *start = *rules ? *rules + strspn(*rules, HOSTS_SEPARATORS) : "";
    size_t len = strcspn(start, HOSTS_SEPARATORS);
    *rules = start + len;
    free(*rule);
    *rule = mem_strndup(start, len);
    return len > 0;
}

static bool is_name(const char *text)
{
    return *text && *text != '.' && !text[strspn(text, NAME_CHARS)] && !strstr(text, "..");
}

bool hosts_check_rule(const char *rule, struct error *err)
{
    struct in6_addr address;
    return parse_address(rule, &address) || is_name(text_starts(rule, "*.") ? rule + 2 : rule) ||
           error_set(err, ERROR_SYSTEM,
                     "\"%s\" is not a host name, *.DOMAIN or IP address: give no scheme, port, "
                     "path or range",
                     rule);
}

bool hosts_check(const char *rules, struct error *err)
{
    AUTO_FREE char *rule = NULL;
    while (next_rule(&rules, &rule))
        if (!hosts_check_rule(rule, err))
            return false;
    return true;
}

static bool lists_address(const char *rules, const struct in6_addr *address)
{
    struct in6_addr listed;
    AUTO_FREE char *rule = NULL;
    while (next_rule(&rules, &rule))
        if (parse_address(rule, &listed) && memcmp(&listed, address, sizeof listed) == 0)
            return true;
    return false;
}

static bool matches(const char *rule, const char *name)
{
    size_t name_len = strlen(name) - text_ends(name, ".");
    size_t rule_len = strlen(rule) - text_ends(rule, ".");
    if (!text_starts(rule, "*."))
        return name_len == rule_len && strncasecmp(name, rule, name_len) == 0;
    size_t len = rule_len - 1; /* of the domain, with the dot before it */
    return len > 1 && name_len > len && strncasecmp(name + name_len - len, rule + 1, len) == 0;
}

bool hosts_allow_name(const char *rules, const char *host)
{
    struct in6_addr address;
    if (parse_address(host, &address))
        return lists_address(rules, &address);
    if (!is_name(host))
        return false;
    AUTO_FREE char *rule = NULL;
    while (next_rule(&rules, &rule))
        if (matches(rule, host))
            return true;
    return false;
}

/* Taken as a name, *.DOMAIN matches itself and the wildcards of the domains above it. */
bool hosts_cover_rule(const char *rules, const char *rule)
{
    if (!text_starts(rule, "*."))
        return hosts_allow_name(rules, rule);
    AUTO_FREE char *own = NULL;
    while (next_rule(&rules, &own))
        if (matches(own, rule))
            return true;
    return false;
}

bool hosts_allow_address(const char *rules, const struct sockaddr *address)
{
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
        return false;
    struct in6_addr value = address->sa_family == AF_INET
                                ? map_ipv4(&((const struct sockaddr_in *)address)->sin_addr)
                                : ((const struct sockaddr_in6 *)address)->sin6_addr;
    return is_public(value) || lists_address(rules, &value);
}
