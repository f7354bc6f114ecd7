#include <string.h>
#include <time.h>

#include "lib/util/yaml.h"
#include "proto/paths.h"
#include "tests/unit/unit.h"
#include "worker/skills/alias.h"
#include "worker/skills/doc.h"
#include "worker/skills/name.h"

#define PDF SKILLS_ROOT "/pdf"

static const char *const rewrites[][2] = {
    {"ls /skills/pdf-tools /skills/pdf/a", "ls /skills/pdf-tools " PDF "/a"},
    {"cd /skills/pdf; cat </skills/pdf.zip", "cd " PDF "; cat </skills/pdf.zip"},
    {"ls /other/skills/pdf $HOME/skills/pdf ${A}/skills/pdf \"$A\"/skills/pdf D:/skills/pdf", NULL},
    {"A=/skills/pdf PATH=$PATH:/skills/pdf/bin", "A=" PDF " PATH=$PATH:" PDF "/bin"},
    {"/skills/pdf/forms/x /skills/pdf/form", SKILLS_ROOT "/forms/x " PDF "/form"},
    {"printf '/skills/pdf/a\\n'", "printf '" PDF "/a\\n'"},
    {"cat \\skills\\pdf\\a\\b", "cat " PDF "/a/b"},
    {"py c:\\Skills\\pdf\\a\\b.py x\\y", "py " PDF "/a/b.py x\\y"},
    {"open(\"C:\\\\skills\\\\pdf\\\\my dir\\\\a\")", "open(\"" PDF "/my dir/a\")"},
    {"cat C:/skills/pdf/a skill://pdf/b skill://pdfs", "cat " PDF "/a " PDF "/b skill://pdfs"},
};

START_TEST(aliases_match_whole_components_and_the_longest_wins)
{
    struct alias aliases[] = {
        {"/skills/pdf/", "pdf", true},        {"C:\\skills\\pdf", "pdf", true},
        {"skill://pdf", "pdf", true},         {"/skills/pdf", "inactive-twin", false},
        {"/skills/pdf/forms", "forms", true},
    };
    alias_sort(aliases, COUNT_OF(aliases));
    AUTO_BUF struct buf out = {0};
    AUTO_JS json_object *rewritten = json_object_new_array();
    struct error err;
    ck_assert(
        alias_rewrite(&out, rewrites[_i][0], false, aliases, COUNT_OF(aliases), rewritten, &err));
    ck_assert_str_eq(buf_text(&out), rewrites[_i][rewrites[_i][1] != NULL]);
    ck_assert_int_eq(js_len(rewritten) > 0, rewrites[_i][1] != NULL);
}
END_TEST

static const char *const bad_aliases[] = {
    "",     "/",           "pdf", "C:\\", "skill://", "/workspace", "/workspace/.skills/x",
    "/usr", "/usr/local/", "/tmp"};

START_TEST(an_alias_may_not_capture_too_much)
{
    struct error err;
    ck_assert(!alias_check(bad_aliases[_i], &err));
    ck_assert(alias_check("/workspace/pdf", &err) && alias_check("/usr/share/pdf", &err));
}
END_TEST

/* The file, then its name, description and body. */
static const char *const docs[][4] = {
    {"---\nname: a\ndescription: 'It''s'\n...\nB", "a", "It's", "B"},
    {"\n\n--- \nName: 7\ndescription: \"x\\ty\"\n---\t\n\nB\n---\nC", "7", "x\ty", "B\n---\nC"},
    {"---\rname: a\rdescription: d\r---\rB\r", "a", "d", "B\n"},
    {"---\nname: \"a\"\ndescription: Use when: x\n  or: y\nmetadata:\n\tname: no\n---\n", "a",
     "Use when: x or: y", ""},
    {"---\nname: a\ndescription:\n  Use when: x\n---\n", "a", "Use when: x", ""},
    {"---\nname: a\ndescription: \"Say \"hi\" now\"\n---\n", "a", "Say \"hi\" now", ""},
    {"---\nname: a\ndescription: [beta] *Bold* @you\n---\n", "a", "[beta] *Bold* @you", ""},
    {"---\nname: a\nx: [\ndescription: |\n  one\n  two\n---\n", "a", "one\ntwo", ""},
    {"---\nname:a\ndescription：中文\n---\n", "a", "中文", ""},
    {"---\nname: a\ndescription:\n  - x\n  - y\n---\n", "a", "x, y", ""},
    {"---\nname: a\ndescription: d\n\nB", "a", "d", "B"},
    {"---\nname: ~\ndescription:\n---\nB", NULL, NULL, "B"},
    {"---\nname: a\n\033[1;32mdescription: d\033[0m\n---\n", "a", "d", ""},
    {"```markdown\n---\nname: a\n---\n```sh\nB\n```\n```\n\n", "a", NULL, "```sh\nB\n```\n"},
    {"---\nname: a\nstray line\ndescription: d\n---\n", "a", "d", ""},
    {"---\ndescription: !important thing\nname: a\n---\n", "a", "!important thing", ""},
    {"---\ndescription: &more stuff\n---\n", NULL, "&more stuff", ""},
    {"# T\nname: no", NULL, NULL, "# T\nname: no"},
    {"", NULL, NULL, ""},
};

START_TEST(front_matter_is_read_as_its_author_meant)
{
    AUTO_SKILL_DOC struct skill_doc doc;
    AUTO_JS json_object *warnings = json_object_new_array();
    skill_doc_parse(&doc, bytes_of(docs[_i][0]), warnings);
    ck_assert_pstr_eq(doc.name, docs[_i][1]);
    ck_assert_pstr_eq(doc.description, docs[_i][2]);
    ck_assert_str_eq(buf_text(&doc.body), docs[_i][3]);
}
END_TEST

/* A head, a part that is repeated with its number in place of any %d, how often, and a tail. */
static const struct {
    const char *head;
    const char *part;
    int count;
    const char *tail;
} costly[] = {
    {"description: ", "[", 60000, ""},
    {"description: ", "{a: ", 15000, ""},
    {"other: ", "[", 60000, "\ndescription: d"},
    {"description: d\nlist:\n", "- &a%d x\n", 100000, ""},
    {"description: d\n", "key%d: x\n", 100000, ""},
};

static void add_costly(struct buf *text, int row)
{
    const char *part = costly[row].part;
    const char *number = strstr(part, "%d");
    buf_printf(text, "name: a\n%s", costly[row].head);
    for (int i = 0; i < costly[row].count; i++)
        if (number)
            buf_printf(text, "%.*s%d%s", (int)(number - part), part, i, number + 2);
        else
            buf_add_text(text, part);
    buf_printf(text, "%s\n", costly[row].tail);
}

/* A quadratic parser needs 10 s or more per row. The limit is CPU time, so load does not count. */
START_TEST(parsing_takes_linear_time)
{
    AUTO_BUF struct buf yaml = {0};
    add_costly(&yaml, _i);
    AUTO_FREE char *file = mem_printf("---\n%s---\nB", buf_text(&yaml));
    AUTO_SKILL_DOC struct skill_doc doc;
    AUTO_JS json_object *warnings = json_object_new_array();
    struct error err;
    clock_t start = clock();
    skill_doc_parse(&doc, bytes_of(file), warnings);
    AUTO_JS json_object *parsed = yaml_parse(buf_bytes(&yaml), &err);
    ck_assert_int_lt(clock() - start, 3 * CLOCKS_PER_SEC);
    ck_assert_str_eq(doc.name, "a");
    ck_assert_uint_gt(js_len(warnings), 0);
    ck_assert(parsed ? js_len(parsed) == 100002 : strstr(err.message, " over ") != NULL);
}
END_TEST

START_TEST(a_name_is_letters_of_any_script)
{
    ck_assert(skill_name_valid("pdf_2-x") && skill_name_valid("报告") && skill_name_valid("हिन्दी"));
    ck_assert(!skill_name_valid("") && !skill_name_valid("a.b") && !skill_name_valid("a/b") &&
              !skill_name_valid("😀"));
    AUTO_FREE char *longest = mem_printf("%064d", 0);
    AUTO_FREE char *too_long = mem_printf("%065d", 0);
    ck_assert(skill_name_valid(longest) && !skill_name_valid(too_long));
    AUTO_FREE char *slug = skill_name_from(" PDF & Tools!");
    ck_assert_str_eq(slug, "PDF-Tools");
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, aliases_match_whole_components_and_the_longest_wins, rewrites);
    ADD_TABLE(tests, an_alias_may_not_capture_too_much, bad_aliases);
    ADD_TABLE(tests, front_matter_is_read_as_its_author_meant, docs);
    ADD_TABLE(tests, parsing_takes_linear_time, costly);
    tcase_add_test(tests, a_name_is_letters_of_any_script);
}
