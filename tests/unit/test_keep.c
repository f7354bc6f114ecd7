#include <string.h>
#include <zstd.h>

#include "lib/config/config.h"
#include "lib/fs/zstd_stream.h"
#include "lib/util/yaml.h"
#include "tests/unit/unit.h"
#include "worker/session/ledger.h"

static void add(struct ledger *ledger, const char *id, const char *outcome)
{
    ledger_add(ledger, (const char *[]){id, "print", "topic:0:1", "5", "brief", outcome});
}

static const char *part_of(const json_object *ledger, size_t entry, size_t part)
{
    return js_str_at(js_at(ledger, entry), part);
}

START_TEST(a_ledger_keeps_the_latest_outcomes_whole)
{
    struct ledgers all = {0};
    struct ledger one = {0};
    struct ledger other = {0};
    ledgers_init(&all);
    ledger_init(&one, &all);
    ledger_init(&other, &all);
    AUTO_FREE char *large = mem_alloc(5 * MIB + 1);
    memset(large, 'x', 5 * MIB);

    add(&one, "a", large);
    add(&one, "b", "12345");
    add(&one, "c", "123");
    add(&other, "d", large); /* past the budget that the two share */
    AUTO_JS json_object *roomy = ledger_write(&one, SIZE_MAX);
    ck_assert_str_eq(js_text(js_at(roomy, 0)).data,
                     "[\"a\",\"print\",\"topic:0:1\",\"5\",\"brief\",\"\"]");
    ck_assert_str_eq(part_of(roomy, 1, LEDGER_OUTCOME), "12345");
    AUTO_JS json_object *tight = ledger_write(&one, 7);
    ck_assert_str_eq(part_of(tight, 1, LEDGER_OUTCOME), "");
    ck_assert_str_eq(part_of(tight, 2, LEDGER_OUTCOME), "123");

    ledger_read(&other, roomy);
    ledger_trim(&other, 1);
    AUTO_JS json_object *trimmed = ledger_write(&other, SIZE_MAX);
    ck_assert_uint_eq(js_len(trimmed), 1);
    ck_assert_str_eq(part_of(trimmed, 0, LEDGER_ID), "c");
    ledger_trim(&one, 0);
    ledger_trim(&other, 0);
    ck_assert_uint_eq(all.bytes, 0);
}
END_TEST

static bool read_all(void *arg, struct bytes *data, struct error *err)
{
    (void)err;
    *data = *(struct bytes *)arg;
    ((struct bytes *)arg)->len = 0;
    return true;
}

static bool decompress(struct bytes packed, struct buf *out, struct error *err)
{
    AUTO_DECOMPRESSOR struct decompressor decompressor = {{read_all, &packed}};
    struct source source = decompressor_source(&decompressor);
    for (struct bytes data; source.read(source.arg, &data, err); buf_add(out, data.data, data.len))
        if (!data.len)
            return true;
    return false;
}

START_TEST(a_zstd_stream_is_read_whole_and_a_truncated_one_is_damaged)
{
    struct error err;
    AUTO_BUF struct buf plain = {0};
    AUTO_BUF struct buf packed = {0};
    AUTO_BUF struct buf unpacked = {0};
    for (int i = 0; i < 300000; i++)
        buf_printf(&plain, "%d\n", i / 1000);
    buf_commit(&packed,
               ZSTD_compress(buf_reserve(&packed, plain.len), plain.len, plain.data, plain.len, 1));

    ck_assert(decompress(buf_bytes(&packed), &unpacked, &err));
    ck_assert_int_eq(strcmp(buf_text(&unpacked), buf_text(&plain)), 0);
    ck_assert(!decompress((struct bytes){packed.data, packed.len - 1}, &unpacked, &err));
    ck_assert_int_eq(err.code, ERROR_DAMAGED);
}
END_TEST

/* If this text changed, an upgrade would make every sandbox anew. */
START_TEST(a_spec_holds_only_what_is_fixed_and_not_a_default)
{
    AUTO_CONFIG struct config config = {0};
    struct profile *profile = config_add_profile(&config, "p");
    profile->warm = 3;
    profile->cpus = 0.5;
    mem_set(&profile->shell, "sh");
    mem_set(&profile->image, "debian");
    AUTO_JS json_object *spec = profile_spec(profile);
    ck_assert_str_eq(js_text(spec).data, "{\"name\":\"p\",\"image\":\"debian\",\"cpus\":\"0.5\"}");
}
END_TEST

START_TEST(yaml_becomes_json_within_bounds)
{
    struct error err;
    AUTO_JS json_object *object =
        yaml_parse(bytes_of("a: [1, '1', 0644, 1.5, 64Mi, true, ~]"), &err);
    ck_assert_str_eq(js_text(object).data, "{\"a\":[1,\"1\",420,1.5,\"64Mi\",true,null]}");
    ck_assert_ptr_null(yaml_parse(bytes_of("a: &loop [*loop, *loop]"), &err));
    ck_assert_ptr_nonnull(strstr(err.message, "levels deep"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_ledger_keeps_the_latest_outcomes_whole);
    tcase_add_test(tests, a_zstd_stream_is_read_whole_and_a_truncated_one_is_damaged);
    tcase_add_test(tests, a_spec_holds_only_what_is_fixed_and_not_a_default);
    tcase_add_test(tests, yaml_becomes_json_within_bounds);
}
