#include <string.h>

#include "lib/config/choices.h"
#include "lib/config/reference.h"
#include "tests/unit/unit.h"
#include "worker/sandbox/resources.h"

#define DIGEST "@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static const char *const references[][2] = {
    {"python", "docker.io/library/python:latest"},
    {"acme/task:7", "docker.io/acme/task:7"},
    {"index.docker.io/python:3", "docker.io/library/python:3"},
    {"localhost:5000/a/b" DIGEST, "localhost:5000/a/b" DIGEST},
    {"dir:secrets", "docker.io/library/dir:secrets"},
    {"oci-archive:x.tar", "docker.io/library/oci-archive:x.tar"},
    {"/var/lib/image"},
    {"./image"},
    {"../image"},
    {"dir:/etc"},
    {"oci:5000/x"},
    {"docker://python"},
    {"docker-daemon:python:3"},
    {"ghcr.io/acme/../other"},
    {"ghcr.io/acme//x"},
    {"user:word@ghcr.io/x"},
    {"-v"},
    {"python:3 --privileged"},
    {"python:*"},
    {"python@sha256:12"},
    {"Python"},
    {""},
};

START_TEST(a_reference_is_expanded_or_refused)
{
    AUTO_FREE char *full = reference_expand(references[_i][0]);
    ck_assert_pstr_eq(full, references[_i][1]);
}
END_TEST

static const struct {
    const char *pattern;
    const char *reference;
    bool matches;
} matches[] = {
    {"python", "docker.io/library/python:3", true},
    {"python", "python" DIGEST, true},
    {"python", "python-evil", false},
    {"python:3.*", "python:3.13-slim", true},
    {"python:3.*", "python", false},
    {"python:3.*", "python:3.13" DIGEST, false},
    {"python" DIGEST, "python:any" DIGEST, true},
    {"python" DIGEST, "python", false},
    {"py*", "py.example/x", false},
    {"py*", "pyevil/x", false},
    {"ghcr.io/acme/*", "ghcr.io/acme/a/b:1", true},
    {"ghcr.io/acme/*", "ghcr.io/acme-evil/a", false},
    {"ghcr.io/*", "ghcr.io.evil.example/a", false},
    {"ghcr.io/*", "ghcr.io:444/a", false},
    {"ghcr.io/*", "evil.example/ghcr.io/a", false},
    {"docker.io/*", "acme/task", true},
    {"*", "any.example/x", true},
    {"*", "/etc", false},
};

START_TEST(a_pattern_stays_within_its_registry)
{
    struct error err;
    ck_assert(reference_check_pattern(matches[_i].pattern, &err));
    ck_assert_int_eq(reference_matches(matches[_i].pattern, matches[_i].reference),
                     matches[_i].matches);
}
END_TEST

static const char *const bad_patterns[] = {"ghcr.io*", "*.example.com/x", "*/x",     "ghcr.io:*/x",
                                           "/srv/*",   "dir:/srv/*",      "py[a-z]", ""};

START_TEST(a_pattern_for_hosts_or_paths_is_refused)
{
    struct error err;
    ck_assert(!reference_check_pattern(bad_patterns[_i], &err));
}
END_TEST

#define LIST "a.example, *.cdn.example, 10.0.0.1"

/* The profile's network and allowlist, the session's choice, and the network that it gets. */
static const struct {
    const char *network, *allow, *chosen, *effective;
    bool is_allowed;
} networks[] = {
    {"none", NULL, "\"none\"", "\"none\"", true},
    {"none", NULL, "\"open\"", "\"none\"", false},
    {"none", NULL, "{\"allow\":[\"a.example\"]}", "\"none\"", false},
    {"none", LIST, "\"none\"", "\"none\"", true},
    {"none", LIST, "{\"allow\":[]}", "\"none\"", true},
    {"none", LIST, "{\"allow\":[\"*.x.cdn.example\",\"*.cdn.example\",\"10.0.0.1\"]}", NULL, true},
    {"none", LIST, "{\"allow\":[\"*.example\",\"a.example\"]}", "{\"allow\":[\"a.example\"]}",
     false},
    {"none", LIST, "{\"allow\":[\"*.a.example\"]}", "\"none\"", false},
    {"none", LIST, "{\"allow\":[\"*.evil.example,x.cdn.example\"]}", "\"none\"", false},
    {"none", LIST, "{\"allow\":[\"a.example,127.0.0.1\"]}", "\"none\"", false},
    {"open", NULL, "\"open\"", "\"open\"", true},
    {"open", NULL, "\"none\"", "\"none\"", true},
    {"open", NULL, "{\"allow\":[]}", "\"none\"", true},
    {"open", NULL, "{\"allow\":[\"a.example\"]}", "\"none\"", false},
    {"open", NULL, "{\"allow\":[\"127.0.0.1\"]}", "\"none\"", false},
};

START_TEST(a_network_only_gets_narrower)
{
    AUTO_CONFIG struct config config = {0};
    struct profile *profile = config_add_profile(&config, "p");
    mem_set(&profile->network, networks[_i].network);
    mem_set(&profile->network_allow, networks[_i].allow);
    AUTO_FREE char *text = mem_printf("{\"network\":%s}", networks[_i].chosen);
    AUTO_JS json_object *choices = js_parse(bytes_of(text));
    struct error err;
    ck_assert_int_eq(choices_check(profile, choices, &err), networks[_i].is_allowed);

    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    AUTO_JS json_object *shown = profile_describe(choices_apply(&derived, profile, choices, NULL));
    ck_assert_str_eq(js_text(js_get(shown, "network")).data,
                     networks[_i].effective ? networks[_i].effective : networks[_i].chosen);
}
END_TEST

/* On a host of 2 cores and 4 GiB, with the default profile. */
static const struct {
    struct config config;
    struct resources size, budget;
} offers[] = {
    {{.capacity = 1000}, {2000, 4096}, {1000000, 512000}},
    {{.capacity = 1}, {2000, 4096}, {2000, 4096}},
    {{.capacity = 10, .worker_memory_mb = 1024}, {2000, 1024}, {10000, 1024}},
    {{.capacity = 10, .cpu_overcommit = 4, .memory_overcommit = 0.5}, {2000, 2048}, {8000, 2048}},
};

START_TEST(a_worker_offers_its_capacity_unless_a_setting_says_otherwise)
{
    AUTO_CONFIG struct config config = offers[_i].config;
    struct backend_instance instance = {.profile = config_add_profile(&config, "p"),
                                        .host_size = {2000, 4096}};
    struct instances instances = {
        .host = {&config}, .items = (struct backend_instance *[]){&instance}, .count = 1};
    struct offer offer = offer_make(&instances);
    ck_assert_mem_eq(&offer.size, &offers[_i].size, sizeof offer.size);
    ck_assert_mem_eq(&offer.budget, &offers[_i].budget, sizeof offer.budget);
    ck_assert_str_eq(buf_text(&offer.weights), "p:1000:512");
    buf_free(&offer.weights);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, a_reference_is_expanded_or_refused, references);
    ADD_TABLE(tests, a_pattern_stays_within_its_registry, matches);
    ADD_TABLE(tests, a_pattern_for_hosts_or_paths_is_refused, bad_patterns);
    ADD_TABLE(tests, a_network_only_gets_narrower, networks);
    ADD_TABLE(tests, a_worker_offers_its_capacity_unless_a_setting_says_otherwise, offers);
}
