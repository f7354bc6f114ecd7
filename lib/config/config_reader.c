#include "lib/config/config_reader.h"

#include "lib/util/text.h"

const char *const top_sections[] = {"profiles", "tenants", "fleets", "kafka", NULL};
const char *const profile_sections[] = {"mounts", "secrets", NULL};

bool reader_locate(struct reader *reader, const yaml_node_t *node)
{
    return error_prefix(reader->err, "%s:%zu", reader->path, node->start_mark.line + 1);
}

void reader_save_origin(struct reader *reader, const char *parent, const yaml_node_t *key)
{
    AUTO_FREE char *path = mem_printf("%s%s", parent, yaml_text(key));
    js_setf(reader->config->origins, path, "%s:%zu", reader->path, key->start_mark.line + 1);
}

bool reader_mapping(struct reader *reader, yaml_node_t *node, member_fn *read, void *owner)
{
    if (yaml_is_null(node))
        return true;
    if (node->type != YAML_MAPPING_NODE)
        return READER_REFUSE(reader, node, "expected keys with values, as in \"key: value\"");
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        if (!read(reader, yaml_document_get_node(&reader->document, pair->key),
                  yaml_document_get_node(&reader->document, pair->value), owner))
            return false;
    return true;
}

bool reader_list(struct reader *reader, yaml_node_t *node, const char *name, item_fn *read,
                 void *owner)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return yaml_is_null(node) || READER_REFUSE(reader, node, "%s must be a list", name);
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        if (!read(reader, yaml_document_get_node(&reader->document, *item), owner))
            return false;
    return true;
}

bool reader_expect_scalar(struct reader *reader, yaml_node_t *key, yaml_node_t *value)
{
    bool may_mean_fleets = value->type == YAML_MAPPING_NODE && text_equal(yaml_text(key), "fleet");
    return value->type == YAML_SCALAR_NODE ||
           READER_REFUSE(reader, value, "%s takes a single value%s", yaml_text(key),
                         may_mean_fleets ? ": did you mean \"fleets\"?" : "");
}

/* Words stay strings, so that 0755 or 1.0 reaches a command unchanged. */
static bool read_words(struct reader *reader, yaml_node_t *key, yaml_node_t *node,
                       json_object **words)
{
    js_cleanup(words);
    *words = json_object_new_array();
    bool is_list = node->type == YAML_SEQUENCE_NODE;
    for (yaml_node_item_t *item = is_list ? node->data.sequence.items.start : NULL;
         is_list && item < node->data.sequence.items.top; item++) {
        yaml_node_t *word = yaml_document_get_node(&reader->document, *item);
        if (word->type != YAML_SCALAR_NODE)
            return READER_REFUSE(reader, word,
                                 "%s takes only strings: put quotes around \"{name}\"",
                                 yaml_text(key));
        js_push_str(*words, yaml_text(word));
    }
    bool is_command = !text_equal(yaml_text(key), "writable_dirs");
    return js_len(*words) ||
           READER_REFUSE(reader, node, "%s must be a list of %s", yaml_text(key),
                         is_command ? "a program and its arguments" : "directories");
}

static bool read_object(struct reader *reader, yaml_node_t *key, yaml_node_t *node,
                        json_object **object)
{
    js_cleanup(object);
    if (node->type != YAML_MAPPING_NODE)
        return READER_REFUSE(reader, node, "%s takes keys with values", yaml_text(key));
    *object = yaml_to_json(&reader->document, node, reader->err);
    return *object || reader_locate(reader, node);
}

/* Describes the section that a key belongs in. NULL for an unknown key. */
static const char *section_of(const char *key)
{
    if (setting_find(config_settings, key) || text_in(key, top_sections))
        return "at the top of the file";
    if (setting_find(profile_settings, key) || text_in(key, profile_sections))
        return "in a profile, under profiles.NAME";
    return setting_find(tenant_settings, key) ? "in a tenant, under tenants.NAME" : NULL;
}

bool reader_setting(struct reader *reader, const struct setting *table, const char *const *others,
                    yaml_node_t *key, yaml_node_t *value, void *owner)
{
    const struct setting *setting = setting_find(table, yaml_text(key));
    if (setting && yaml_is_null(value))
        return true;
    if (setting && setting->kind == SETTING_WORDS)
        return read_words(reader, key, value, setting_member(setting, owner));
    if (setting && setting->kind == SETTING_OBJECT)
        return read_object(reader, key, value, setting_member(setting, owner));
    if (setting)
        return reader_expect_scalar(reader, key, value) &&
               (setting_apply(setting, owner, yaml_text(value), reader->err) ||
                reader_locate(reader, value));

    const char *section = section_of(yaml_text(key));
    if (section)
        return READER_REFUSE(reader, key, "\"%s\" belongs %s", yaml_text(key), section);
    const char *nearest = settings_nearest_name(table, others, yaml_text(key));
    if (!text_is_near(yaml_text(key), nearest))
        return READER_REFUSE(reader, key, "unknown key \"%s\": docs/config.md lists the keys",
                             yaml_text(key));
    return READER_REFUSE(reader, key, "unknown key \"%s\": did you mean \"%s\"?", yaml_text(key),
                         nearest);
}

static bool read_host(struct reader *reader, yaml_node_t *host, void *list)
{
    if (host->type != YAML_SCALAR_NODE)
        return READER_REFUSE(reader, host, "expected a host name, \"*.DOMAIN\" or an IP address");
    buf_add_item(list, yaml_text(host));
    return true;
}

bool reader_hosts(struct reader *reader, yaml_node_t *node, char **hosts)
{
    AUTO_BUF struct buf list = {0};
    if (!reader_list(reader, node, "hosts", read_host, &list))
        return false;
    mem_set(hosts, buf_text(&list));
    return true;
}
