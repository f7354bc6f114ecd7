#include "proto/account.h"

#include <string.h>

/* The third field of a line, or -1. */
static long long id_of(const char *line)
{
    for (int skipped = 0; skipped < 2; skipped++) {
        line += strcspn(line, ":\n");
        line += *line == ':';
    }
    size_t digits = strspn(line, "0123456789");
    return digits && line[digits] == ':' ? strtoll(line, NULL, 10) : -1;
}

static const char *next_line(const char *line)
{
    line = strchrnul(line, '\n');
    return line + (*line == '\n');
}

bool account_has_id(const char *database, unsigned id)
{
    for (const char *line = database; *line; line = next_line(line))
        if (id_of(line) == id)
            return true;
    return false;
}

void account_put(struct buf *out, const char *database, const char *entry)
{
    size_t name_len = strcspn(entry, ":") + 1;
    bool is_added = false;
    for (const char *line = database; *line; line = next_line(line)) {
        if (!is_added && id_of(line) == id_of(entry)) {
            buf_printf(out, "%s\n", entry);
            is_added = true;
        }
        if (strncmp(line, entry, name_len) != 0)
            buf_printf(out, "%.*s\n", (int)strcspn(line, "\n"), line);
    }
    if (!is_added)
        buf_printf(out, "%s\n", entry);
}
