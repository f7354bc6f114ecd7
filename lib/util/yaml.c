#include "lib/util/yaml.h"

#include <string.h>

#include "lib/util/map.h"
#include "lib/util/text.h"

/* Aliases can make a small document expand without bound. */
#define MAX_DEPTH 30
#define MAX_NODES 200000
#define MAX_TEXT_BYTES ((size_t)(64 * MIB))
#define MAX_ANCHORS 1000

struct converter {
    yaml_document_t *document;
    size_t nodes;
    size_t text_bytes;
    bool overflows;
};

const char *yaml_text(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

yaml_node_t *yaml_find_key(yaml_document_t *document, yaml_node_t *mapping, const char *name)
{
    for (yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++)
        if (text_equal(yaml_text(yaml_document_get_node(document, pair->key)), name))
            return yaml_document_get_node(document, pair->key);
    return mapping;
}

#define REFUSE(line, name, err, format, ...)                                                       \
    error_set(err, ERROR_SYSTEM, "%s:%zu: " format, name, (line) + 1, __VA_ARGS__)

static void parser_open(yaml_parser_t *parser, struct bytes text)
{
    yaml_parser_initialize(parser);
    yaml_parser_set_input_string(parser, (const unsigned char *)(text.len ? text.data : ""),
                                 text.len);
}

bool yaml_check_limits(struct bytes text, const char *name, struct error *err)
{
    CLEANUP(yaml_parser_delete) yaml_parser_t parser;
    parser_open(&parser, text);
    int depth = 0;
    int anchors = 0;
    for (yaml_token_t token; yaml_parser_scan(&parser, &token) && token.type != YAML_NO_TOKEN;) {
        yaml_token_type_t type = token.type;
        size_t line = token.start_mark.line;
        yaml_token_delete(&token);
        depth += type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -=
            depth && (type == YAML_FLOW_SEQUENCE_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN);
        anchors += type == YAML_ANCHOR_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN;
        if (depth > MAX_DEPTH)
            return REFUSE(line, name, err, "brackets are nested over %d levels deep", MAX_DEPTH);
        if (anchors > MAX_ANCHORS)
            return REFUSE(line, name, err, "there are over %d anchors or directives", MAX_ANCHORS);
    }
    return true;
}

static bool check_keys(yaml_document_t *document, yaml_node_t *mapping, const char *name,
                       struct error *err)
{
    CLEANUP(map_free) struct map seen = {0};
    for (yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        yaml_node_t *key = yaml_document_get_node(document, pair->key);
        const yaml_node_t *first = map_get(&seen, yaml_text(key));
        size_t len = strcspn(yaml_text(key), ":="); /* what follows may be a secret */
        if (yaml_text(key)[len] && yaml_is_null(yaml_document_get_node(document, pair->value)))
            return REFUSE(key->start_mark.line, name, err,
                          "%.*s needs a colon and a space after it", (int)len, yaml_text(key));
        if (first)
            return REFUSE(key->start_mark.line, name, err,
                          "\"%s\" is given twice, first in line %zu", yaml_text(key),
                          first->start_mark.line + 1);
        map_put(&seen, yaml_text(key), key);
    }
    return true;
}

static bool check_nodes(yaml_document_t *document, const char *name, struct error *err)
{
    for (yaml_node_t *node = document->nodes.start; node < document->nodes.top; node++) {
        if (node->type == YAML_MAPPING_NODE && !check_keys(document, node, name, err))
            return false;
        if (node->type == YAML_SCALAR_NODE && strlen(yaml_text(node)) != node->data.scalar.length)
            return REFUSE(node->start_mark.line, name, err, "%s", "a value cannot hold \\0");
    }
    return true;
}

static const char *hint_for(const char *problem, struct bytes text)
{
    static const char no_break_space[] = "\xC2\xA0";
    if (strstr(problem, "cannot start any token"))
        return ": indent with spaces, not tabs, and quote a value that starts with @, % or `";
    return memmem(text.data, text.len, no_break_space, strlen(no_break_space))
               ? ": the file has no-break spaces, as from a web page, so retype them"
               : "";
}

static bool load_next(yaml_parser_t *parser, yaml_document_t *document, struct bytes text,
                      const char *name, struct error *err)
{
    if (yaml_parser_load(parser, document))
        return true;
    size_t line = parser->problem_mark.line;
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++)
        line += i < text.len && text.data[i] == '\n';
    const char *problem = parser->problem ? parser->problem : "not YAML";
    return REFUSE(line, name, err, "%s%s", problem, hint_for(problem, text));
}

static bool check_end(yaml_parser_t *parser, struct bytes text, const char *name, struct error *err)
{
    yaml_document_t rest;
    if (!load_next(parser, &rest, text, name, err))
        return false;
    const yaml_node_t *root = yaml_document_get_root_node(&rest);
    bool ends =
        !root || yaml_is_null(root) ||
        REFUSE(rest.start_mark.line, name, err, "%s", "a second document starts: remove the ---");
    yaml_document_delete(&rest);
    return ends;
}

bool yaml_load(yaml_document_t *document, struct bytes text, const char *name, struct error *err)
{
    if (!yaml_check_limits(text, name, err))
        return false;
    yaml_parser_t parser;
    parser_open(&parser, text);
    bool loaded = load_next(&parser, document, text, name, err);
    bool is_valid =
        loaded && check_nodes(document, name, err) && check_end(&parser, text, name, err);
    if (loaded && !is_valid)
        yaml_document_delete(document);
    yaml_parser_delete(&parser);
    return is_valid;
}

bool yaml_is_null(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           text_in((const char *)node->data.scalar.value, (const char *[]){"", "~", "null", NULL});
}

static json_object *convert_scalar(const yaml_node_t *node)
{
    const char *text = (const char *)node->data.scalar.value;
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return json_object_new_string(text);
    if (text_in(text, (const char *[]){"true", "false", NULL}))
        return json_object_new_boolean(*text == 't');
    char *end;
    const char *digits = text + (*text == '-');
    size_t digit_count = strspn(digits, "0123456789");
    if (digit_count && digit_count < 19 &&
        !digits[digit_count]) /* with a leading zero, as in a mode, it is octal */
        return json_object_new_int64(strtoll(text, NULL, strpbrk(text, "89") ? 10 : 0));
    double number = strtod(text, &end);
    return digit_count && digits[digit_count] == '.' && !*end ? json_object_new_double(number)
                                                              : json_object_new_string(text);
}

static json_object *convert(struct converter *self, const yaml_node_t *node, int depth)
{
    self->text_bytes += node->type == YAML_SCALAR_NODE ? node->data.scalar.length : 0;
    self->overflows |=
        depth > MAX_DEPTH || ++self->nodes > MAX_NODES || self->text_bytes > MAX_TEXT_BYTES;
    if (self->overflows || yaml_is_null(node))
        return NULL;
    if (node->type == YAML_SCALAR_NODE)
        return convert_scalar(node);
    if (node->type == YAML_SEQUENCE_NODE) {
        json_object *array = json_object_new_array();
        for (yaml_node_item_t *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            json_object_array_add(
                array, convert(self, yaml_document_get_node(self->document, *item), depth + 1));
        return array;
    }
    json_object *object = json_object_new_object();
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(self->document, pair->key);
        self->text_bytes += key->type == YAML_SCALAR_NODE ? key->data.scalar.length : 0;
        if (key->type == YAML_SCALAR_NODE && !self->overflows)
            js_set(object, (const char *)key->data.scalar.value,
                   convert(self, yaml_document_get_node(self->document, pair->value), depth + 1));
    }
    return object;
}

json_object *yaml_to_json(yaml_document_t *document, yaml_node_t *node, struct error *err)
{
    if (!node || node->type != YAML_MAPPING_NODE) {
        error_set(err, ERROR_SYSTEM, "expected keys with values, as in \"key: value\"");
        return NULL;
    }
    struct converter converter = {document};
    AUTO_JS json_object *object = convert(&converter, node, 0);
    if (!converter.overflows)
        return STEAL(object);
    error_set(err, ERROR_SYSTEM, "it is over %d levels deep, or has over %d values or %zu bytes",
              MAX_DEPTH, MAX_NODES, MAX_TEXT_BYTES);
    return NULL;
}

json_object *yaml_parse(struct bytes text, struct error *err)
{
    yaml_document_t document;
    if (!yaml_load(&document, text, "line", err))
        return NULL;
    json_object *object = yaml_to_json(&document, yaml_document_get_root_node(&document), err);
    yaml_document_delete(&document);
    return object;
}
