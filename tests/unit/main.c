#include <locale.h>

#include "lib/fs/fs.h"
#include "tests/unit/unit.h"

static char *scratch;

const char *scratch_dir(void)
{
    if (!scratch) {
        scratch =
            mem_printf("%s/boxfleet-unit-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        ck_assert_ptr_nonnull(mkdtemp(scratch));
    }
    return scratch;
}

static void remove_scratch(void)
{
    struct error err;
    ck_assert(!scratch || fs_remove(AT_FDCWD, scratch, &err));
    mem_set(&scratch, NULL);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    Suite *suite = suite_create(argc ? argv[0] : "unit");
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, NULL, remove_scratch);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
