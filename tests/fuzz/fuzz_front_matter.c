/* Any SKILL.md loads, as bounded UTF-8, and means the same with Windows' line ends. */
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"
#include "worker/skills/doc.h"
#include "worker/skills/name.h"

static bool is_text(const char *text, size_t max_len)
{
    return !text || (strlen(text) <= max_len && utf8_valid(bytes_of(text)));
}

static void check_line_ends(const struct skill_doc *doc, struct bytes input)
{
    if (!utf8_valid(input) || memchr(input.data, '\r', input.len) ||
        memchr(input.data, '\0', input.len))
        return;
    AUTO_BUF struct buf windows = {0};
    for (size_t i = 0; i < input.len; i++)
        buf_printf(&windows, "%s%c", input.data[i] == '\n' ? "\r" : "", input.data[i]);
    AUTO_JS json_object *warnings = json_object_new_array();
    AUTO_SKILL_DOC struct skill_doc other;
    skill_doc_parse(&other, buf_bytes(&windows), warnings);
    assert(text_equal(doc->name ? doc->name : "", other.name ? other.name : ""));
    assert(text_equal(doc->description ? doc->description : "",
                      other.description ? other.description : ""));
    assert(are_same(buf_bytes(&doc->body), buf_bytes(&other.body)));
}

void fuzz(struct bytes input)
{
    AUTO_JS json_object *warnings = json_object_new_array();
    AUTO_SKILL_DOC struct skill_doc doc;
    skill_doc_parse(&doc, input, warnings);
    assert(is_text(doc.name, SKILL_DOC_MAX) && is_text(doc.description, 16 * KIB));
    assert(utf8_valid(buf_bytes(&doc.body)) && strcspn(buf_text(&doc.body), "\r") == doc.body.len);
    assert(js_len(warnings) < 60);

    AUTO_FREE char *summary = skill_doc_summary(&doc);
    assert(is_text(summary, 300) && !strchr(summary, '\n'));
    AUTO_FREE char *name = doc.name ? skill_name_from(doc.name) : NULL;
    assert(!name || (skill_name_valid(name) && !strpbrk(name, "/.")));
    check_line_ends(&doc, input);
}
