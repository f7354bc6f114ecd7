/* Fleets that shared a topic, a group, keys or a store would run or delete each other's work. */
#include <string.h>
#include <unistd.h>

#include "lib/config/config_internal.h"
#include "lib/config/fleets.h"
#include "lib/fs/real_path.h"
#include "lib/util/hash_tag.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

static char *resolve_store(const char *blobs)
{
    if (strstr(blobs, "://"))
        return path_resolve("/", blobs);
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *path = path_join(cwd && *blobs != '/' ? cwd : "", blobs);
    return real_path_of(path);
}

static bool is_within_store(const char *inner, const char *outer)
{
    if (!inner || !outer)
        return false;
    AUTO_FREE char *inner_path = resolve_store(inner);
    AUTO_FREE char *outer_path = resolve_store(outer);
    return path_below(inner_path, outer_path);
}

/* A job may have its result sent to any topic that starts with a results topic. */
static bool uses_topic(const struct config *fleet, const char *topic)
{
    bool is_used = config_route(fleet, topic) || text_equal(topic, fleet->dead_topic);
    for (size_t i = 0; i < fleet->route_count; i++)
        is_used = is_used || text_starts(topic, fleet->routes[i].results_topic);
    return is_used;
}

static const char *find_shared_topic(const struct config *fleet, const struct config *other)
{
    for (size_t i = 0; i < fleet->route_count; i++) {
        const struct route *route = &fleet->routes[i];
        const char *topics[] = {route->jobs_topic, route->results_topic, route->control_topic,
                                fleet->dead_topic};
        for (size_t k = 0; k < COUNT_OF(topics); k++)
            if (topics[k] && uses_topic(other, topics[k]))
                return topics[k];
    }
    return NULL;
}

static bool check_apart(const struct config *fleet, const struct config *other, struct error *err)
{
    const char *topic = find_shared_topic(fleet, other);
    if (topic)
        return error_set(err, ERROR_SYSTEM, "both use the topic %s: give each its own", topic);
    if (text_equal(fleet->group, other->group))
        return error_set(err, ERROR_SYSTEM, "both have the group %s: give each its own",
                         fleet->group);
    /* On a Cluster, "bf:" stands for "{bf}:". */
    AUTO_FREE char *prefix = prefix_without_braces(fleet->redis_prefix);
    AUTO_FREE char *other_prefix = prefix_without_braces(other->redis_prefix);
    if (text_starts(prefix, other_prefix))
        return error_set(err, ERROR_SYSTEM,
                         "the redis_prefix \"%s\" overlaps \"%s\": give each its own",
                         fleet->redis_prefix, other->redis_prefix);
    AUTO_FREE char *tagged = hash_tag_add(fleet->redis_prefix);
    AUTO_FREE char *other_tagged = hash_tag_add(other->redis_prefix);
    if (tagged && other_tagged && text_starts(tagged, other_tagged))
        return error_set(
            err, ERROR_SYSTEM,
            "on a Redis Cluster, the keys of both start with \"%s\": give each its own "
            "redis_prefix",
            other_tagged);
    return !is_within_store(fleet->blobs, other->blobs) ||
           error_set(err, ERROR_SYSTEM,
                     "blobs %s is within %s: give each a directory or prefix of its own",
                     fleet->blobs, other->blobs);
}

bool fleets_check(const struct config *config, struct error *err)
{
    for (size_t i = 1; i < fleets_count(config); i++)
        for (size_t earlier = 0; earlier < i; earlier++) {
            const struct config *fleet = fleets_at(config, i);
            const struct config *other = fleets_at(config, earlier);
            if (check_apart(fleet, other, err) && check_apart(other, fleet, err))
                continue;
            AUTO_FREE char *key = mem_printf("fleets.%s", fleet_name(fleet));
            error_prefix(err, "fleets %s and %s", fleet_name(other), fleet_name(fleet));
            return config_prefix_origin(config, key, err);
        }
    return true;
}
