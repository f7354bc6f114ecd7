/* The input is three aliases, one to a line, and then a command. The third is of an inactive skill.
 * Every change to the command is reported, and leaves the shell's syntax as it was. */
#include "lib/util/text.h"
#include "proto/paths.h"
#include "tests/fuzz/fuzz.h"
#include "worker/skills/alias.h"

#define SYNTAX "'\"`$;|&<>(){}# \t\n"

static char *syntax_of(const char *text)
{
    struct buf kept = {0};
    for (; (text = strpbrk(text, SYNTAX)); text++)
        buf_add_char(&kept, *text);
    return buf_steal(&kept);
}

static void check(const char *text, bool word, const struct alias *aliases, size_t count)
{
    bool has_inactive = false;
    bool has_syntax = false;
    for (size_t i = 0; i < count; i++) {
        has_inactive |= !aliases[i].active;
        has_syntax |= strpbrk(aliases[i].root, SYNTAX) != NULL;
    }
    struct error err;
    AUTO_BUF struct buf out = {0};
    AUTO_JS json_object *rewritten = json_object_new_array();
    if (!alias_rewrite(&out, text, word, aliases, count, rewritten, &err)) {
        assert(has_inactive && err.code == ERROR_SKILL_NOT_ACTIVE);
        return;
    }
    assert(js_len(rewritten) || text_equal(buf_text(&out), text));
    assert(utf8_valid(buf_bytes(&out)));
    for (size_t i = 0; i < js_len(rewritten); i++) {
        const char *to = js_str(js_at(rewritten, i), "to");
        assert(strstr(text, js_str(js_at(rewritten, i), "from")) && strstr(buf_text(&out), to));
        assert(text_equal(to, SKILLS_ROOT "/a") || text_equal(to, SKILLS_ROOT "/b"));
    }
    AUTO_FREE char *before = syntax_of(text);
    AUTO_FREE char *after = syntax_of(buf_text(&out));
    assert(has_syntax || text_equal(before, after));
}

void fuzz(struct bytes input)
{
    static const char *const skills[] = {"a", "b", "inactive"};
    AUTO_FREE char *copy = mem_strndup(input.data, input.len);
    if (!utf8_valid(bytes_of(copy))) /* jobs are always valid UTF-8 */
        return;
    char *text = copy;
    struct alias aliases[COUNT_OF(skills)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(skills); i++) {
        struct error err;
        const char *root = strsep(&text, "\n");
        if (!text)
            return;
        if (alias_check(root, &err))
            aliases[count++] = (struct alias){root, skills[i], i < 2};
    }
    alias_sort(aliases, count);
    check(text, false, aliases, count);
    check(text, true, aliases, count);
}
