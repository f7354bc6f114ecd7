#include "guest/fs/file/gitignore.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "lib/util/charset.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define MAX_RULES 2000

struct gitignore_rule {
    char *glob;
    size_t base_len;
    bool negates;
    bool only_dirs;
    bool is_anchored; /* it matches the path below its directory, and not just the name */
};

static void add_rule(struct gitignore *self, char *line, size_t base_len)
{
    size_t len = strcspn(line, "\r");
    while (len && line[len - 1] == ' ' && (len < 2 || line[len - 2] != '\\'))
        len--;
    struct gitignore_rule rule = {
        .base_len = base_len, .negates = *line == '!', .only_dirs = len && line[len - 1] == '/'};
    line[len - rule.only_dirs] = '\0';
    if (!*line || *line == '#')
        return;
    line += rule.negates;
    rule.is_anchored = strchr(line, '/');
    rule.glob = mem_strdup(line + (*line == '/'));
    self->rules = mem_grow(self->rules, self->count, sizeof *self->rules);
    self->rules[self->count++] = rule;
}

void gitignore_push(struct gitignore *self, struct bytes text, size_t base_len)
{
    text = bytes_after(text, charset_from_bom(text).mark);
    AUTO_FREE char *copy = mem_strndup(text.data, text.len);
    for (char *rest = copy, *line; self->count < MAX_RULES && (line = strsep(&rest, "\n"));)
        add_rule(self, line, base_len);
}

void gitignore_truncate(struct gitignore *self, size_t count)
{
    while (self->count > count)
        free(self->rules[--self->count].glob);
    if (!count)
        free(STEAL(self->rules));
}

static const char *next_part(const char *path)
{
    const char *end = strchrnul(path, '/');
    return end + (*end == '/');
}

static bool first_parts_match(const char *glob, const char *path)
{
    char parts[2][NAME_MAX + 1];
    snprintf(parts[0], sizeof parts[0], "%.*s", (int)strcspn(glob, "/"), glob);
    snprintf(parts[1], sizeof parts[1], "%.*s", (int)strcspn(path, "/"), path);
    return fnmatch(parts[0], parts[1], 0) == 0;
}

/* fnmatch has no `**`. After a mismatch, the latest one takes one more part of the path. */
static bool path_matches(const char *glob, const char *path)
{
    const char *retry_glob = NULL;
    const char *retry_path = NULL;
    while (*path) {
        if (text_equal(glob, "**"))
            return true;
        if (text_starts(glob, "**/")) {
            glob = retry_glob = next_part(glob);
            retry_path = path;
        } else if (*glob && first_parts_match(glob, path)) {
            glob = next_part(glob);
            path = next_part(path);
        } else if (retry_glob) {
            glob = retry_glob;
            path = retry_path = next_part(retry_path);
        } else {
            return false;
        }
    }
    return !*glob;
}

bool gitignore_matches(const struct gitignore *self, size_t first, const char *path, bool is_dir)
{
    const char *name = path_base(path);
    for (size_t i = self->count; i-- > first;) {
        const struct gitignore_rule *rule = &self->rules[i];
        if (rule->only_dirs && !is_dir)
            continue;
        if (rule->is_anchored ? path_matches(rule->glob, path + rule->base_len + 1)
                              : fnmatch(rule->glob, name, 0) == 0)
            return !rule->negates;
    }
    return false;
}
