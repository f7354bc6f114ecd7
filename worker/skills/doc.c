#include "worker/skills/doc.h"

#include <ctype.h>
#include <string.h>

#include "lib/util/charset.h"
#include "lib/util/text.h"
#include "lib/util/yaml.h"

#define BLANKS " \t\n"
#define MAX_YAML (64 * KIB)
#define MAX_YAML_VALUES 8 /* name and description keys, which a file may repeat */
#define SPEC_MAX_DESCRIPTION 1024
#define MAX_DESCRIPTION ((size_t)(16 * KIB))
#define MAX_SUMMARY ((size_t)300)
#define MAX_WARNINGS 50

struct parser {
    struct skill_doc *doc;
    json_object *warnings;
    int yaml_attempts; /* on single keys */
};

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return end + (*end == '\n');
}

/* The length of the space at `text`, or 0. Pasted text has no-break and ideographic spaces too. */
static size_t space_at(const char *text)
{
    if (*text && strchr(BLANKS, *text))
        return 1;
    return text_starts(text, "\xC2\xA0") ? 2 : text_starts(text, "\xE3\x80\x80") ? 3 : 0;
}

static char *trimmed(const char *start, const char *end)
{
    while (start < end && space_at(start))
        start += space_at(start);
    const char *last = start;
    for (const char *at = start; at < end;) {
        size_t space = space_at(at);
        at += MAX(space, 1);
        last = space ? last : at;
    }
    return mem_strndup(start, (size_t)(last - start));
}

/* The lines joined with single spaces. */
static char *folded(const char *start, const char *end)
{
    struct buf text = {0};
    for (const char *line = start; line < end; line = next_line(line)) {
        AUTO_FREE char *part = trimmed(line, MIN(next_line(line), end));
        buf_printf(&text, "%s%s", text.len && *part ? " " : "", part);
    }
    return buf_steal(&text);
}

/* Where a key's value goes, or NULL if boxfleet has no use for it. */
static char **slot_for(struct parser *parser, const char *key)
{
    static const char *const standard[] = {"license", "compatibility", "metadata", "allowed-tools",
                                           NULL};
    char **slot = strcasecmp(key, "name") == 0          ? &parser->doc->name
                  : strcasecmp(key, "description") == 0 ? &parser->doc->description
                                                        : NULL;
    if (js_len(parser->warnings) >= MAX_WARNINGS)
        return slot;
    if (slot && *slot)
        js_pushf(parser->warnings, "the front matter has \"%s\" twice; the last one counts", key);
    else if (!slot && !text_in(key, standard))
        js_pushf(parser->warnings, "the front matter has the unknown key \"%.100s\"", key);
    return slot;
}

static void set_slot(char **slot, const char *text)
{
    AUTO_FREE char *value = trimmed(text, text + strlen(text));
    mem_set(slot, *value ? value : NULL);
}

static const char *scalar_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

/* A scalar, or a list of them with commas between. NULL for anything else. */
static char *text_of(yaml_document_t *document, const yaml_node_t *node)
{
    if (scalar_of(node)) {
        bool null = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                    text_in(scalar_of(node), (const char *[]){"~", "null", NULL});
        return mem_strdup(null ? "" : scalar_of(node));
    }
    if (node->type != YAML_SEQUENCE_NODE)
        return NULL;
    AUTO_BUF struct buf text = {0};
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top && text.len <= MAX_DESCRIPTION; item++) {
        const char *part = scalar_of(yaml_document_get_node(document, *item));
        if (!part)
            return NULL;
        buf_add_item(&text, part);
    }
    return buf_steal(&text);
}

static bool is_used(const char *key)
{
    return strcasecmp(key, "name") == 0 || strcasecmp(key, "description") == 0;
}

/* If `apply` is false, only checks that the name and description are usable. */
static bool read_pairs(struct parser *parser, yaml_document_t *document, bool apply)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    if (!root || root->type != YAML_MAPPING_NODE)
        return !root;
    int values = 0;
    for (yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const char *key = scalar_of(yaml_document_get_node(document, pair->key));
        const yaml_node_t *node = yaml_document_get_node(document, pair->value);
        if (key && is_used(key) && ++values > MAX_YAML_VALUES)
            return false;
        AUTO_FREE char *text = key && is_used(key) ? text_of(document, node) : NULL;
        if (!key || (is_used(key) && !text))
            return false;
        char **slot = apply ? slot_for(parser, key) : NULL;
        if (slot && text)
            set_slot(slot, text);
        if (slot && !scalar_of(node) && js_len(parser->warnings) < MAX_WARNINGS)
            js_pushf(parser->warnings, "\"%s\" is a list; its items were joined", key);
    }
    return true;
}

/* YAML would parse the first word of "!important thing" as a tag, and of "&more" as an anchor. */
static bool loses_first_word(const char *start, const char *end)
{
    static const char key[] = "description:";
    for (const char *line = start; line < end; line = next_line(line)) {
        if (strncasecmp(line, key, strlen(key)) != 0)
            continue;
        const char *value = line + strlen(key) + strspn(line + strlen(key), " \t");
        return (*value == '!' && value[1] != '!') || *value == '&';
    }
    return false;
}

/* Changes nothing unless it succeeds. */
static bool read_yaml(struct parser *parser, const char *start, const char *end)
{
    struct error ignored;
    if (end - start > MAX_YAML || loses_first_word(start, end) ||
        !yaml_check_limits((struct bytes){start, (size_t)(end - start)}, "", &ignored))
        return false;
    yaml_parser_t yaml;
    yaml_document_t document;
    yaml_parser_initialize(&yaml);
    yaml_parser_set_input_string(&yaml, (const unsigned char *)start, (size_t)(end - start));
    bool loaded = yaml_parser_load(&yaml, &document);
    yaml_parser_delete(&yaml);
    if (!loaded)
        return false;
    bool read = read_pairs(parser, &document, false) && read_pairs(parser, &document, true);
    yaml_document_delete(&document);
    return read;
}

/* The length of the key with which a line starts, or 0. */
static size_t key_len(const char *line)
{
    size_t len = 0;
    while (isalnum((unsigned char)line[len]) || line[len] == '_' || (len && line[len] == '-'))
        len++;
    const char *colon = line + len + strspn(line + len, " \t");
    bool has_colon =
        (*colon == ':' && !text_starts(colon, "://")) || text_starts(colon, "\xEF\xBC\x9A");
    return has_colon ? len : 0;
}

static void read_as_text(struct parser *parser, const char *start, const char *end)
{
    size_t len = key_len(start);
    AUTO_FREE char *key = mem_strndup(start, len);
    char **slot = slot_for(parser, key);
    if (!slot)
        return;
    const char *value = start + len + strspn(start + len, " \t");
    value += *value == ':' ? 1 : 3;
    value += strspn(value, " \t");
    if ((*value == '>' || *value == '|') && value[1 + strspn(value + 1, "+- \t")] == '\n')
        value = next_line(value);
    /* A name is one line; ignore any stray lines after it. */
    if (slot == &parser->doc->name)
        end = MIN(end, next_line(value + strspn(value, BLANKS)));
    AUTO_FREE char *text = folded(value, end);
    size_t last = strlen(text) - 1;
    bool quoted = strlen(text) >= 2 && (*text == '"' || *text == '\'') && text[last] == *text;
    if (quoted)
        text[last] = '\0';
    set_slot(slot, text + quoted);
}

/* For front matter that is not valid YAML. The name and description are each parsed alone, so that
 * one bad line does not break another's quoting, and failing that are read as plain text. */
static void read_by_keys(struct parser *parser, const char *start, const char *end)
{
    js_push_str(parser->warnings,
                "the front matter is not valid YAML, so it was read line by line");
    while (start < end) {
        const char *stop = next_line(start);
        while (stop < end && !key_len(stop) && *stop != '#')
            stop = next_line(stop);
        AUTO_FREE char *key = mem_strndup(start, key_len(start));
        bool tries_yaml = is_used(key) && parser->yaml_attempts++ < MAX_YAML_VALUES;
        if (*key && !(tries_yaml && read_yaml(parser, start, stop)))
            read_as_text(parser, start, stop);
        start = stop;
    }
}

static bool is_fence(const char *line, char mark)
{
    size_t len = strspn(line, (char[]){mark, '\0'});
    const char *rest = line + len + strspn(line + len, " \t");
    return len >= 3 && (*rest == '\n' || !*rest);
}

/* Returns the body. */
static const char *read_front_matter(struct parser *parser, const char *text)
{
    const char *opening = text + strspn(text, BLANKS);
    const char *start = next_line(opening);
    const char *end = start;
    while (*end && !is_fence(end, '-') && !is_fence(end, '.'))
        end = next_line(end);
    if (!is_fence(opening, '-') || (!*end && !key_len(start))) {
        js_push_str(parser->warnings, "SKILL.md has no front matter");
        return text;
    }
    if (!*end) {
        js_push_str(parser->warnings,
                    "the front matter has no closing ---, so it ends at the first empty line");
        end = strstr(start, "\n\n") ? strstr(start, "\n\n") + 1 : end;
    }
    if (!read_yaml(parser, start, end))
        read_by_keys(parser, start, end);
    return next_line(end);
}

static void check_description(struct parser *parser, const char *file)
{
    char *text = parser->doc->description;
    AUTO_FREE char *commented = text ? mem_printf("description: %s #", text) : NULL;
    if (commented && strstr(file, commented))
        js_push_str(
            parser->warnings,
            "YAML takes the description from \" #\" on for a comment: quote it to keep that part");
    size_t characters = 0;
    for (const char *at = text; at && *at; at++)
        characters += ((unsigned char)*at & 0xC0) != 0x80;
    if (characters > SPEC_MAX_DESCRIPTION)
        js_pushf(parser->warnings,
                 "the description has %zu characters, and the Agent Skills format allows %d",
                 characters, SPEC_MAX_DESCRIPTION);
    if (text && strlen(text) > MAX_DESCRIPTION) {
        text[utf8_complete_len(text, MAX_DESCRIPTION)] = '\0';
        js_pushf(parser->warnings, "the description was truncated at %zu bytes", MAX_DESCRIPTION);
    }
}

/* Normalizes line ends to \n, and drops NULs and ANSI colour codes. */
static void add_plain(struct buf *out, const struct buf *text)
{
    for (size_t at = 0; at < text->len; at++) {
        const char *here = text->data + at;
        size_t code = text_starts(here, "\033[") ? 2 + strspn(here + 2, "0123456789;") : 0;
        if (code && here[code] == 'm')
            at += code;
        else if (*here && !text_starts(here, "\r\n"))
            buf_add_char(out, (char)(*here == '\r' ? '\n' : *here));
    }
}

/* Models and chat windows wrap a whole file in a Markdown code block. */
static void unwrap(struct buf *text, json_object *warnings)
{
    const char *opening = buf_text(text) + strspn(buf_text(text), BLANKS);
    if (!text_starts(opening, "```") || !is_fence(next_line(opening), '-'))
        return;
    js_push_str(warnings, "SKILL.md is wrapped in a code block, which was ignored");
    buf_consume(text, (size_t)(next_line(opening) - text->data));
    size_t len = text->len;
    while (len && strchr(BLANKS, text->data[len - 1]))
        len--;
    const char *last = memrchr(text->data, '\n', len);
    if (last && is_fence(last + 1, '`'))
        buf_truncate(text, (size_t)(last + 1 - text->data));
}

void skill_doc_parse(struct skill_doc *doc, struct bytes file, json_object *warnings)
{
    AUTO_BUF struct buf decoded = {0};
    const char *encoding = utf8_from_file(&decoded, file);
    if (!text_equal(encoding, "UTF-8"))
        js_pushf(warnings, "SKILL.md is not UTF-8, and was read as %s", encoding);
    AUTO_BUF struct buf text = {0};
    add_plain(&text, &decoded);
    unwrap(&text, warnings);

    *doc = (struct skill_doc){0};
    struct parser parser = {doc, warnings};
    const char *body = read_front_matter(&parser, buf_text(&text));
    buf_add_text(&doc->body, body + strspn(body, "\n"));
    check_description(&parser, buf_text(&text));
}

char *skill_doc_summary(const struct skill_doc *doc)
{
    const char *heading = NULL;
    const char *start = buf_text(&doc->body);
    for (; *start == '#' || (*start && start[strspn(start, " \t")] == '\n');
         start = next_line(start))
        if (!heading && *start == '#')
            heading = start + strspn(start, "#");
    const char *end = strstr(start, "\n\n") ? strstr(start, "\n\n") : start + strlen(start);
    char *summary = !*start && heading ? folded(heading, next_line(heading)) : folded(start, end);
    summary[utf8_complete_len(summary, MIN(strlen(summary), MAX_SUMMARY))] = '\0';
    return summary;
}

void skill_doc_free(struct skill_doc *doc)
{
    free(doc->name);
    free(doc->description);
    buf_free(&doc->body);
}
