#include "cli/common/table.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "cli/common/output.h"
#include "lib/util/text.h"

#define MAX_COLUMNS 16

/* Row 0 is the headings. */
static char *cell(const json_object *rows, size_t row, const char *heading, const char *key)
{
    json_object *value = row ? js_get(js_at(rows, row - 1), key) : NULL;
    struct buf text = {0};
    format_escaped(&text, js_bytes(value).len ? js_bytes(value)
                                              : bytes_of(!row    ? heading
                                                         : value ? json_object_get_string(value)
                                                                 : "-"));
    return buf_steal(&text);
}

static int width_of(const char *text)
{
    int width = 0;
    uint32_t point;
    for (size_t len; (len = utf8_decode(text, strnlen(text, 4), &point)); text += len)
        width += MAX(wcwidth((wchar_t)point), 0);
    return width;
}

void print_table(const json_object *rows, const char *const *headings, const char *const *keys)
{
    int widths[MAX_COLUMNS] = {0};
    for (int pass = 0; pass < 2; pass++) /* to measure, then to print */
        for (size_t row = 0; row <= js_len(rows); row++)
            for (size_t i = 0; i < MAX_COLUMNS && headings[i]; i++) {
                AUTO_FREE char *text = cell(rows, row, headings[i], keys[i]);
                widths[i] = MAX(widths[i], width_of(text));
                if (pass && headings[i + 1])
                    printf("%s%*s", text, widths[i] - width_of(text) + 2, "");
                else if (pass)
                    puts(text);
            }
}
