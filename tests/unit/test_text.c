#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/charset.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "tests/unit/unit.h"

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
#define FFFD "\xEF\xBF\xBD"

static const char *const scrubs[][2] = {
    {"a報😀", "a報😀"},
    {"\xC0\xAF", FFFD FFFD},                   /* overlong */
    {"\xE0\x80\xAF", FFFD FFFD FFFD},          /* overlong */
    {"\xED\xA0\x80", FFFD FFFD FFFD},          /* a surrogate */
    {"\xF4\x90\x80\x80", FFFD FFFD FFFD FFFD}, /* beyond Unicode */
    {"a\xE5\xA0", "a" FFFD FFFD},
};

START_TEST(invalid_utf8_is_replaced)
{
    AUTO_BUF struct buf out = {0};
    bool lossy = utf8_scrub(&out, bytes_of(scrubs[_i][0]));
    ck_assert_str_eq(buf_text(&out), scrubs[_i][1]);
    ck_assert_int_eq(lossy, _i > 0);
}
END_TEST

START_TEST(joined_ends_are_valid_and_within_any_limit)
{
    AUTO_BUF struct buf text = {0};
    for (int i = 0; i < 100; i++)
        buf_add_text(&text, "aé報😀");
    for (size_t limit = 0; limit < 600; limit++) {
        AUTO_BUF struct buf out = {0};
        utf8_join_ends(&out, buf_bytes(&text), buf_bytes(&text), limit);
        ck_assert(out.len <= limit && out.len + 6 >= limit && utf8_valid(buf_bytes(&out)));
        ck_assert_int_eq(strstr(buf_text(&out), TRUNCATION_MARK) != NULL, limit >= 256);
    }
}
END_TEST

static const struct {
    struct bytes file;
    const char *text;
} files[] = {
    {BYTES("\xEF\xBB\xBF-é"), "-é"},
    {BYTES("-\xE9\x93"), "-é“"},
    {BYTES("\xFF\xFE-\0\x3D\xD8\x00\xDE"), "-😀"},
    {BYTES("\xFE\xFF\0-\0\xE9"), "-é"},
    {BYTES("-\0\xE9\0"), "-é"},
    {BYTES("\xFF\xFE\0\0-\0\0\0"), "-"},
};

START_TEST(a_text_file_is_read_in_its_encoding)
{
    AUTO_BUF struct buf out = {0};
    utf8_from_file(&out, files[_i].file);
    ck_assert_str_eq(buf_text(&out), files[_i].text);
}
END_TEST

static const char *const encodings[][2] = {
    {"", ""},
    {"YQ==", "a"},
    {"YQ", "a"},
    {" Y\r\nWI ", "ab"},
    {"-_-_", "\xFB\xFF\xBF"},
    {"data:text/plain;charset=x;BASE64,YQ%3D%3D", "a"},
    {"data:,a%2", "a%2"},
    {"Y", NULL},
    {"YQ==YQ==", NULL},
    {"Y*Q=", NULL},
    {"data:text/plain", NULL},
};

START_TEST(base64_is_read_leniently_and_damage_is_named)
{
    AUTO_BUF struct buf out = {0};
    struct error err;
    bool decoded = base64_decode_uri(&out, bytes_of(encodings[_i][0]), NULL, &err);
    ck_assert_pstr_eq(decoded ? buf_text(&out) : NULL, encodings[_i][1]);
    ck_assert(decoded || text_starts(err.message, "damaged"));
}
END_TEST

START_TEST(times_keep_their_zone_and_fraction)
{
    int64_t ms;
    char text[TIMESTAMP_SIZE];
    ck_assert(timestamp_parse("2024-02-29T23:30:00.1239-01:30", &ms));
    ck_assert_str_eq(timestamp_format(text, ms), "2024-03-01T01:00:00.123Z");
    ck_assert(!timestamp_parse("2023-02-29T00:00:00Z", &ms));
}
END_TEST

START_TEST(paths_are_resolved_as_text)
{
    AUTO_FREE char *climbing = path_resolve("/workspace", "a//./../../../b/");
    AUTO_FREE char *clean = path_clean_relative("./a//b/");
    ck_assert_str_eq(climbing, "/b");
    ck_assert_str_eq(clean, "a/b");
    ck_assert_ptr_null(path_clean_relative("a/../b"));
    ck_assert_ptr_null(path_below("/workspace-x", "/workspace"));
    ck_assert_str_eq(path_below("/workspace/x", "/workspace"), "x");
}
END_TEST

START_TEST(a_buffer_used_as_a_queue_stays_small_and_in_order)
{
    AUTO_BUF struct buf queue = {0};
    for (uint32_t in = 0, out = 0; in < 100000; in++) {
        buf_add(&queue, &in, sizeof in);
        if (in < 100)
            continue;
        ck_assert(memcmp(queue.data, &out, sizeof out) == 0);
        buf_consume(&queue, sizeof out);
        out++;
    }
    ck_assert_uint_lt(queue.size, 2000);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, invalid_utf8_is_replaced, scrubs);
    tcase_add_test(tests, joined_ends_are_valid_and_within_any_limit);
    ADD_TABLE(tests, a_text_file_is_read_in_its_encoding, files);
    ADD_TABLE(tests, base64_is_read_leniently_and_damage_is_named, encodings);
    tcase_add_test(tests, times_keep_their_zone_and_fraction);
    tcase_add_test(tests, paths_are_resolved_as_text);
    tcase_add_test(tests, a_buffer_used_as_a_queue_stays_small_and_in_order);
}
