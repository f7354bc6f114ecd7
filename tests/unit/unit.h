#pragma once

#include <check.h>

#include "lib/util/error.h"

/* Each test program defines this. */
void add_tests(TCase *tests);

/* Runs a test once for each row of a table, whose index is `_i`. */
#define ADD_TABLE(tests, test, table) tcase_add_loop_test(tests, test, 0, (int)COUNT_OF(table))

/* An empty folder that is removed after the test. */
const char *scratch_dir(void);
