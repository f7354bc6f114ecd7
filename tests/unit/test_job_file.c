#include <string.h>

#include "cli/client/job_file.h"
#include "tests/unit/unit.h"

/* A file, and its records with a bar after each. */
static const char *const files[][2] = {
    {"{\"a\":1}\n\n{\"b\":\"}\\\"\\\\\"}", "{\"a\":1}|{\"b\":\"}\\\"\\\\\"}|"},
    {"\xEF\xBB\xBF{}\r\n\xEF\xBB\xBF{}\x1A", "{}|{}|"},
    {"[\n{\n\"a\": [\n{},\n{}\n]\n},\n{}\n]\n", "{\n\"a\": [\n{},\n{}\n]\n}|{}|"},
    {"junk {\n{}", "junk {|{}|"},
    {"{\"a\":\"open\n{}", "{\"a\":\"open|{}|"},
    {"{\"a\":1\n{\"b\":2,\n{}", "{\"a\":1\n|{\"b\":2,\n|{}|"},
    {"```json\n# {\"off\":1}\n{}\n// note\n```", "{}|"},
    {" \n", ""},
};

START_TEST(records_do_not_depend_on_how_the_file_is_read)
{
    const char *text = files[_i][0];
    for (size_t step = 1; step <= strlen(text); step++) {
        struct job_file file = {0};
        AUTO_BUF struct buf seen = {0};
        for (size_t at = 0; !file.ended; at += step) {
            file.ended = at >= strlen(text);
            if (!file.ended)
                buf_add(&file.text, text + at, strnlen(text + at, step));
            for (struct bytes record; job_file_next(&file, &record);)
                buf_printf(&seen, "%.*s|", (int)record.len, record.data);
        }
        buf_free(&file.text);
        ck_assert_str_eq(buf_text(&seen), files[_i][1]);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, records_do_not_depend_on_how_the_file_is_read, files);
}
