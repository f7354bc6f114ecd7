/* Reads an entry of `fleets`. */
#include <string.h>

#include "lib/config/config_reader.h"
#include "lib/config/fleets.h"
#include "lib/util/text.h"

static bool read_fleet_tenant(struct reader *reader, yaml_node_t *name, void *fleet)
{
    json_object *by_tenant = reader->config->fleets->by_tenant;
    if (name->type != YAML_SCALAR_NODE || !text_is_word(yaml_text(name)))
        return READER_REFUSE(reader, name, TENANT_NAME_RULE);
    const char *tenant = yaml_text(name);
    const char *owner =
        text_equal(tenant, DEFAULT_TENANT) ? DEFAULT_FLEET : js_str(by_tenant, tenant);
    if (owner)
        return READER_REFUSE(reader, name, "the tenant %s is in the fleet %s already", tenant,
                             owner);
    js_set_str(by_tenant, tenant, fleet);
    return true;
}

static bool read_fleet_member(struct reader *reader, yaml_node_t *key, yaml_node_t *value,
                              void *fleet)
{
    const char *name = yaml_text(key);
    AUTO_FREE char *parent = mem_printf("fleets.%s.", (char *)fleet);
    AUTO_FREE char *brokers = NULL;
    reader_save_origin(reader, parent, key);
    if (!text_in(name, fleet_keys) && setting_find(config_settings, name))
        return READER_REFUSE(reader, key, "all fleets share \"%s\": set it at the top of the file",
                             name);
    if (!text_in(name, fleet_keys))
        return READER_REFUSE(
            reader, key,
            "a fleet has no key \"%s\", only its tenants, servers, topics, group and "
            "redis_prefix: did you mean \"%s\"?",
            name, text_nearest(name, fleet_keys));
    if (text_equal(name, "tenants"))
        return reader_list(reader, value, "a fleet's tenants", read_fleet_tenant, fleet);
    bool is_list = text_equal(name, "brokers") && value->type == YAML_SEQUENCE_NODE;
    if (is_list ? !reader_hosts(reader, value, &brokers)
                : !reader_expect_scalar(reader, key, value))
        return false;
    if (is_list || (!yaml_is_null(value) && *yaml_text(value)))
        js_set_str(js_get(reader->config->fleets->entries, fleet), name,
                   is_list ? brokers : yaml_text(value));
    return true;
}

bool reader_fleet(struct reader *reader, yaml_node_t *key, yaml_node_t *value, void *owner)
{
    struct config *config = owner;
    AUTO_FREE char *name = mem_strdup(yaml_text(key));
    if (!text_is_word(name) || strlen(name) > MAX_FLEET_NAME)
        return READER_REFUSE(reader, key, "a fleet's name is 1 to %d of A-Z, a-z, 0-9, _ . and -",
                             MAX_FLEET_NAME);
    if (text_equal(name, DEFAULT_FLEET))
        return READER_REFUSE(reader, key,
                             "the fleet default is the top of the file: use another name");
    if (!config->fleets)
        config->fleets = fleets_new();
    if (js_len(config->fleets->entries) + 1 == MAX_FLEETS)
        return READER_REFUSE(reader, key, "there can be %d fleets, with the default one",
                             MAX_FLEETS);
    reader_save_origin(reader, "fleets.", key);
    const json_object *entry = js_object(config->fleets->entries, name);
    return reader_mapping(reader, value, read_fleet_member, name) &&
           (js_get(entry, "blobs") ||
            READER_REFUSE(reader, key, "the fleet %s needs blobs: a store of its own", name));
}
