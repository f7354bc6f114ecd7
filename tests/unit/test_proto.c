#include <string.h>

#include "lib/net/frame.h"
#include "lib/util/js_strict.h"
#include "proto/result.h"
#include "proto/signature.h"
#include "tests/unit/unit.h"

static const char *const not_json[] = {
    "{\"a\": NaN}",
    "{\"a\": 01}",
    "{\"a\": 1.}",
    "{\"a\": TRUE}",
    "{'a': 1}",
    "{\"a\": 1,}",
    "{\"a\": 1} x",
    "{\"a\": 1}{}",
    "{\"a\": /**/ 1}",
    "{\"a\": \"\\x\"}",
    "{\"a\": \"\n\"}",
    "{\"a\\u0000\": 1}",
    "{\"a\": \"\xC0\xAF\"}",
    "{\"a\": \"\\udc00\"}",
    "{\"a\": 1",
};

START_TEST(what_json_c_would_let_through_is_refused)
{
    struct error err;
    ck_assert_ptr_null(js_parse_strict(bytes_of(not_json[_i]), &err));
    ck_assert_int_eq(err.code, ERROR_INVALID_JOB);
}
END_TEST

START_TEST(numbers_keep_their_digits)
{
    const char *text = "{\"a\":[-123456789012345678901234567890,9223372036854775808,1.10,2E+3]}";
    struct error err;
    AUTO_JS json_object *object = js_parse_strict(bytes_of(text), &err);
    ck_assert_str_eq(js_text(object).data, text);
}
END_TEST

START_TEST(exactly_32_levels_are_allowed)
{
    AUTO_BUF struct buf text = {0};
    int depth = 32 + _i;
    for (int i = 0; i < 2 * depth; i++)
        buf_add_text(&text, i < depth ? "{\"a\":" : i == depth ? "1}" : "}");
    struct error err;
    AUTO_JS json_object *object = js_parse_strict(buf_bytes(&text), &err);
    ck_assert_int_eq(object != NULL, depth == 32);
}
END_TEST

/* Every prefix of a job is broken, and must neither crash the parser nor yield a wrong id. */
START_TEST(a_job_that_is_cut_anywhere_is_rejected)
{
    const char *text = "{\"meta\":{\"id\":\"no\"},\"id\":1234,\"type\":\"exec\",\"session\":"
                       "\"\\u00e9\",\"argv\":[\"a\"]}";
    for (size_t len = 0; len <= strlen(text); len++) {
        AUTO_FREE char *exact = memcpy(mem_resize(NULL, len), text, len);
        struct job job;
        struct error err;
        bool parsed =
            job_parse(&job, (struct bytes){exact, len}, &(struct job_rules){1000, "r"}, &err);
        ck_assert_int_eq(parsed, len == strlen(text));
        ck_assert_pstr_eq(job.envelope.id,
                          len > (size_t)(strstr(text, "1234") - text) + 4 ? "1234" : NULL);
        job_free(&job);
    }
}
END_TEST

START_TEST(a_result_fits_any_limit_and_says_what_was_cut)
{
    AUTO_JS json_object *result = json_object_new_object();
    js_setf(result, "stdout", "first%*slast", 50000, "");
    js_setf(result, "instructions", "%*s", 30000, "");
    for (int i = 0; i < 3000; i++)
        js_pushf(js_array(result, "active"), "skill-%d", i);
    size_t limit = (size_t)600 << _i;
    ck_assert(result_fit(result, limit));
    ck_assert_uint_le(js_text(result).len, limit);
    ck_assert(js_bool(result, "stdout_truncated") && js_contains(js_get(result, "cut"), "active"));
    ck_assert(strstr(js_str(result, "stdout"), "first") &&
              strstr(js_str(result, "stdout"), "last"));
}
END_TEST

START_TEST(a_frame_is_whole_only_with_its_last_byte)
{
    AUTO_BUF struct buf transport = {0};
    AUTO_JS json_object *message = js_parse(bytes_of("{\"a\":1}"));
    frame_write_message(&transport, FRAME_REPLY, 7, message, (struct bytes){"x\0y", 3});
    struct frame frame;
    for (size_t len = 0; len < transport.len; len++)
        ck_assert_int_eq(frame_read((struct bytes){transport.data, len}, FROM_GUEST, true, &frame),
                         FRAME_PARTIAL);
    ck_assert_int_eq(frame_read(buf_bytes(&transport), FROM_GUEST, true, &frame), FRAME_COMPLETE);

    struct bytes raw;
    AUTO_JS json_object *read = frame_message(&frame, &raw);
    ck_assert(frame.stream == 7 && js_int(read, "a", 0) == 1 && raw.len == 3);
    ck_assert_mem_eq(raw.data, "x\0y", 3);
}
END_TEST

static const struct {
    char header[FRAME_HEADER_SIZE];
    bool greeted;
} illegal[] = {
    {{0, 0, 0, 0, 0, 0, 0, 1, FRAME_OPEN}, true},  /* only a worker opens */
    {{0, 4, 0, 1, 0, 0, 0, 1, FRAME_DATA}, true},  /* too long */
    {{0, 0, 0, 0, 0, 0, 0, 0, FRAME_DATA}, true},  /* on no stream */
    {{0, 0, 0, 0, 0, 0, 0, 1, FRAME_DATA}, false}, /* before the handshake */
    {{0, 0, 0, 0, 0, 0, 0, 0, FRAME_HELLO}, true}, /* a second handshake */
    {{0, 0, 0, 0, 0, 0, 0, 0, 99}, true},
};

START_TEST(a_guest_may_not_send)
{
    struct frame frame;
    struct bytes header = {illegal[_i].header, FRAME_HEADER_SIZE};
    ck_assert_int_eq(frame_read(header, FROM_GUEST, illegal[_i].greeted, &frame), FRAME_ILLEGAL);
}
END_TEST

START_TEST(only_the_difference_is_staged)
{
    AUTO_JS json_object *wanted = js_parse(bytes_of(
        "{\"same\":{\"digest\":\"1\"},\"new\":{\"digest\":\"2\"},\"changed\":{\"digest\":\"3\"}}"));
    AUTO_JS json_object *staged = js_parse(
        bytes_of("{\"changed\":{\"digest\":\"4\"},\"same\":{\"digest\":\"1\"},\"old\":{}}"));
    AUTO_JS json_object *add = NULL;
    AUTO_JS json_object *remove = NULL;
    mount_difference(wanted, staged, &add, &remove);
    ck_assert_str_eq(js_text(add).data, "[\"changed\",\"new\"]");
    ck_assert_str_eq(js_text(remove).data, "[\"old\"]");
    ck_assert(strcmp(mount_signature(wanted).text, mount_signature(staged).text) != 0);
}
END_TEST

START_TEST(the_size_of_json_is_that_of_its_text)
{
    char all[256];
    for (size_t i = 0; i < sizeof all; i++)
        all[i] = (char)i;
    AUTO_JS json_object *value = js_parse(bytes_of("{\"a\\n\":[1.50,null,true,[],{}],\"b\":null}"));
    js_set_bytes(value, "all", (struct bytes){all, sizeof all});
    ck_assert_uint_eq(js_size(value), js_text(value).len);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, what_json_c_would_let_through_is_refused, not_json);
    tcase_add_test(tests, numbers_keep_their_digits);
    tcase_add_loop_test(tests, exactly_32_levels_are_allowed, 0, 2);
    tcase_add_test(tests, a_job_that_is_cut_anywhere_is_rejected);
    tcase_add_loop_test(tests, a_result_fits_any_limit_and_says_what_was_cut, 0, 7);
    tcase_add_test(tests, a_frame_is_whole_only_with_its_last_byte);
    ADD_TABLE(tests, a_guest_may_not_send, illegal);
    tcase_add_test(tests, the_size_of_json_is_that_of_its_text);
    tcase_add_test(tests, only_the_difference_is_staged);
}
