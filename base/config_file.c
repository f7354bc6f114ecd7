/* Reads the YAML file of settings. Every error names the file and the line. */
#include <string.h>
#include <yaml.h>

#include "base/config.h"
#include "base/fs.h"
#include "proto/path.h"
#include "proto/text.h"

struct reader {
    const char *path;
    yaml_document_t document;
    struct config *config;
    struct error *err;
};

/* Reads one member of a mapping into `owner`. */
typedef bool member_fn(struct reader *reader, yaml_node_t *key, yaml_node_t *value, void *owner);

static const char *text_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

static bool is_null(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           text_in(text_of(node), (const char *[]){"", "~", "null", NULL});
}

static bool locate(struct reader *reader, const yaml_node_t *node)
{
    return error_prefix(reader->err, "%s:%zu", reader->path, node->start_mark.line + 1);
}

#define REFUSE(reader, node, ...)                                                                  \
    (error_set((reader)->err, ERROR_SYSTEM, __VA_ARGS__), locate(reader, node))

static bool read_mapping(struct reader *reader, yaml_node_t *node, member_fn *read, void *owner)
{
    if (is_null(node))
        return true;
    if (node->type != YAML_MAPPING_NODE)
        return REFUSE(reader, node, "expected keys with values, as in \"key: value\"");
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        if (!read(reader, yaml_document_get_node(&reader->document, pair->key),
                  yaml_document_get_node(&reader->document, pair->value), owner))
            return false;
    return true;
}

static bool expect_scalar(struct reader *reader, yaml_node_t *key, yaml_node_t *value)
{
    return value->type == YAML_SCALAR_NODE ||
           REFUSE(reader, value, "%s takes a single value", text_of(key));
}

/* `others` are the keys that the caller reads itself. */
static bool read_setting(struct reader *reader, const struct setting *table,
                         const char *const *others, yaml_node_t *key, yaml_node_t *value,
                         void *owner)
{
    const struct setting *setting = setting_find(table, text_of(key));
    if (setting)
        return expect_scalar(reader, key, value) &&
               (is_null(value) || setting_apply(setting, owner, text_of(value), reader->err) ||
                locate(reader, value));

    const char *names[96] = {0};
    size_t count = 0;
    for (; table->name && count < COUNT_OF(names) - 1; table++)
        names[count++] = table->name;
    for (; *others && count < COUNT_OF(names) - 1; others++)
        names[count++] = *others;
    return REFUSE(reader, key, "unknown key \"%s\": did you mean \"%s\"?", text_of(key),
                  text_nearest(text_of(key), names));
}

struct mount_text {
    char *source;
    char *target;
    char *mode;
};

static bool read_mount_member(struct reader *reader, yaml_node_t *key, yaml_node_t *value,
                              void *owner)
{
    static const struct setting table[] = {
        {.name = "source", .offset = offsetof(struct mount_text, source)},
        {.name = "target", .offset = offsetof(struct mount_text, target)},
        {.name = "mode", .offset = offsetof(struct mount_text, mode)},
        {0},
    };
    return read_setting(reader, table, (const char *[]){NULL}, key, value, owner);
}

static bool read_mount(struct reader *reader, yaml_node_t *node, struct profile *profile)
{
    struct mount_text text = {0};
    bool read = read_mapping(reader, node, read_mount_member, &text);
    AUTO_FREE char *source = text.source;
    AUTO_FREE char *target = text.target;
    AUTO_FREE char *mode = text.mode;
    if (!read)
        return false;
    if (!source || !target || *source != '/' || *target != '/')
        return REFUSE(reader, node, "a mount needs an absolute source and an absolute target");
    if (mode && !text_in(mode, (const char *[]){"ro", "rw", "none", NULL}))
        return REFUSE(reader, node, "a mount's mode must be ro, rw or none");
    if (text_equal(mode, "none"))
        return true;
    profile->mounts = mem_grow(profile->mounts, profile->mount_count, sizeof *profile->mounts);
    profile->mounts[profile->mount_count++] =
        (struct mount){STEAL(source), path_resolve("/", target), text_equal(mode, "rw")};
    return true;
}

static bool read_mounts(struct reader *reader, yaml_node_t *node, struct profile *profile)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return is_null(node) || REFUSE(reader, node, "mounts must be a list");
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        if (!read_mount(reader, yaml_document_get_node(&reader->document, *item), profile))
            return false;
    return true;
}

/* A worker warns of these, as nothing acts on them. */
#define INERT_KEYS                                                                                 \
    "cpus", "memory_mb", "pids", "workspace_mb", "warm", "idle_sec", "checkpoint_sec", "retain_sec"

static bool read_profile_member(struct reader *reader, yaml_node_t *key, yaml_node_t *value,
                                void *owner)
{
    static const char *const inert[] = {INERT_KEYS, NULL};
    static const char *const others[] = {"mounts", "network", "read_only_root", INERT_KEYS, NULL};
    struct profile *profile = owner;
    const char *name = text_of(key);
    if (text_equal(name, "mounts"))
        return read_mounts(reader, value, profile);
    if (text_equal(name, "network"))
        return text_equal(text_of(value), "none") ||
               REFUSE(reader, value, "network must be none: sandboxes have no network");
    if (text_equal(name, "read_only_root"))
        return text_equal(text_of(value), "true") ||
               REFUSE(reader, value, "read_only_root must be true: the root is the host's /usr");
    if (text_in(name, inert)) {
        buf_add_item(&profile->inert, name);
        return expect_scalar(reader, key, value);
    }
    return read_setting(reader, profile_settings, others, key, value, profile);
}

static bool read_profile(struct reader *reader, yaml_node_t *key, yaml_node_t *value, void *owner)
{
    if (!text_is_word(text_of(key)))
        return REFUSE(reader, key, "a profile's name is 1 to 64 of A-Z, a-z, 0-9, _ . and -");
    if (config_profile(owner, text_of(key)))
        return REFUSE(reader, key, "there are two profiles named \"%s\"", text_of(key));
    return read_mapping(reader, value, read_profile_member,
                        config_add_profile(owner, text_of(key)));
}

static bool read_property(struct reader *reader, yaml_node_t *key, yaml_node_t *value, void *owner)
{
    js_set_str(owner, text_of(key), text_of(value));
    return expect_scalar(reader, key, value);
}

/* Joins a list into the form that the flag and the variable have. */
static bool read_hosts(struct reader *reader, yaml_node_t *node, char **hosts)
{
    AUTO_BUF struct buf list = {0};
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        yaml_node_t *host = yaml_document_get_node(&reader->document, *item);
        if (host->type != YAML_SCALAR_NODE)
            return REFUSE(reader, host, "expected a host name, \"*.DOMAIN\" or an IP address");
        buf_add_item(&list, text_of(host));
    }
    mem_set(hosts, buf_text(&list));
    return true;
}

static bool read_top_member(struct reader *reader, yaml_node_t *key, yaml_node_t *value,
                            void *owner)
{
    if (text_equal(text_of(key), "profiles"))
        return read_mapping(reader, value, read_profile, owner);
    if (text_equal(text_of(key), "kafka"))
        return read_mapping(reader, value, read_property, reader->config->kafka);
    if (text_equal(text_of(key), "url_allow") && value->type == YAML_SEQUENCE_NODE)
        return read_hosts(reader, value, &reader->config->url_allow);
    return read_setting(reader, config_settings, (const char *[]){"profiles", "kafka", NULL}, key,
                        value, owner);
}

bool config_read_file(struct config *config, const char *path, struct error *err)
{
    AUTO_BUF struct buf file = {0};
    if (!fs_read_file(AT_FDCWD, path, &file, MIB))
        return error_system(err, "reading the config file %s", path);

    struct reader reader = {.path = path, .config = config, .err = err};
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(&file), file.len);
    bool loaded = yaml_parser_load(&parser, &reader.document);
    if (!loaded)
        error_set(err, ERROR_SYSTEM, "%s:%zu: %s", path, parser.problem_mark.line + 1,
                  parser.problem ? parser.problem : "not YAML");
    yaml_parser_delete(&parser);
    if (!loaded)
        return false;

    yaml_node_t *root = yaml_document_get_root_node(&reader.document);
    bool read = !root || read_mapping(&reader, root, read_top_member, config);
    yaml_document_delete(&reader.document);
    return read;
}
