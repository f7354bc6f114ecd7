#include <string.h>

#include "cli/client/admin.h"
#include "cli/doctor/doctor.h"
#include "lib/config/fleets.h"
#include "lib/redis/cluster_slot.h"
#include "lib/util/text.h"

#define MIN_VERSION 7

static void on_info(void *arg, const redisReply *reply)
{
    AUTO_FREE char *text = mem_strdup(reply_text(reply));
    for (char *rest = text, *line; (line = strsep(&rest, "\r\n"));) {
        const char *name = strsep(&line, ":");
        if (line)
            js_set_str(arg, name, line);
    }
}

static long long number_of(const json_object *info, const char *name)
{
    return strtoll(js_str_or(info, name, "0"), NULL, 10);
}

/* Returns whether the server is usable enough to test scripts on. */
static bool check_server(struct doctor *doctor, const json_object *info)
{
    const char *valkey = js_str(info, "valkey_version"); /* its redis_version stays at 7.2 */
    const char *version = js_str_or(info, "redis_version", "unknown");
    bool is_cluster = number_of(info, "cluster_enabled");
    if (number_of(info, "redis_version") < MIN_VERSION) {
        doctor_report(doctor, CHECK_FAILED, "redis", "its version is %s: use Redis %d or Valkey",
                      version, MIN_VERSION);
    } else if (!text_equal(js_str(info, "role"), "master")) {
        doctor_report(doctor, CHECK_FAILED, "redis",
                      "it is a replica: point `redis` at the primary");
    } else {
        doctor_report(doctor, CHECK_OK, "redis", "%sversion %s, %s", valkey ? "Valkey, " : "",
                      valkey ? valkey : version,
                      is_cluster ? "a primary of a Cluster" : "a single primary");
        return true;
    }
    return false;
}

static void check_memory(struct doctor *doctor, const json_object *info)
{
    const char *policy = js_str_or(info, "maxmemory_policy", "noeviction");
    long long max = number_of(info, "maxmemory");
    long long used = number_of(info, "used_memory");
    if (!text_equal(policy, "noeviction"))
        doctor_report(doctor, max ? CHECK_FAILED : CHECK_WARNING, "redis memory",
                      "the policy %s drops jobs and sessions at maxmemory: set maxmemory-policy to "
                      "noeviction",
                      policy);
    else if (max && used >= max)
        doctor_report(doctor, CHECK_FAILED, "redis memory",
                      "it is full, so new jobs wait: raise maxmemory, or lower remember_bytes");
    else
        doctor_report(doctor, CHECK_OK, "redis memory", "%lld MiB in use, and nothing is evicted",
                      used / MIB);
}

static void check_persistence(struct doctor *doctor, const json_object *info)
{
    if (!number_of(info, "aof_enabled"))
        doctor_report(doctor, CHECK_WARNING, "redis persistence",
                      "a restart of Redis loses recent state: set appendonly to yes");
    else if (text_equal(js_str(info, "aof_last_write_status"), "err"))
        doctor_report(doctor, CHECK_FAILED, "redis persistence",
                      "it cannot write its append-only file: make room on its disk");
    else
        doctor_report(doctor, CHECK_OK, "redis persistence", "appendonly is on");
}

/* Returns whether they work. */
static bool check_scripts(struct doctor *doctor, struct redis *redis)
{
    struct error err;
    if (script_wait(redis, script_check_access(&(struct check_access_args){0}, NULL, NULL), &err)) {
        doctor_report(doctor, CHECK_OK, "redis scripts", "they run, and may write");
        return true;
    }
    if (strstr(err.message, "LAYOUT") || strstr(err.message, "slot") ||
        strstr(err.message, "READONLY") || strstr(err.message, "CLUSTERDOWN"))
        doctor_report(doctor, CHECK_FAILED, "redis scripts", "%s", err.message);
    else
        doctor_report(doctor, CHECK_FAILED, "redis scripts",
                      "%s. This user must run scripts, and read and write ~%s*", err.message,
                      redis_key_prefix(redis));
    return false;
}

static void check_info_in_scripts(struct doctor *doctor, struct redis *redis)
{
    AUTO_REPLY struct memory_info_reply reply = {0};
    script_wait(redis, script_memory_info_into(&(struct memory_info_args){0}, &reply), NULL);
    if (reply.verdict == SCRIPT_REFUSED)
        doctor_report(doctor, CHECK_WARNING, "redis info",
                      "it refuses INFO in scripts, so daemons notice a restart or a failover, but "
                      "not that it is full or evicts keys: watch its memory yourself");
}

static bool may_run(struct redis *redis, struct command command)
{
    return redis_wait(redis, &command, NULL, NULL, NULL);
}

/* A fleet that cannot be reached is left to its own check. */
static void check_other_fleets(struct doctor *doctor, const char *primary)
{
    AUTO_BUF struct buf sharing = {0};
    for (size_t i = 0; i < fleets_count(doctor->config); i++) {
        const struct config *other = fleets_at(doctor->config, i);
        if (text_equal(fleet_name(other), fleet_name(doctor->config)) ||
            !text_equal(other->redis, doctor->config->redis))
            continue;
        struct error err;
        AUTO_REDIS struct redis *redis = admin_connect(other, &err);
        if (redis && may_run(redis, COMMAND("CLUSTER", "MYID")) &&
            text_equal(redis_cluster_primary(redis), primary))
            buf_add_item(&sharing, fleet_name(other));
    }
    if (sharing.len)
        doctor_report(doctor, CHECK_WARNING, "redis fleets",
                      "this fleet shares its primary, and so its limit of jobs a second, with %s: "
                      "move its slot to another primary",
                      sharing.data);
}

/* A refusal ends the link, so this comes last. */
static void check_cluster(struct doctor *doctor, struct redis *redis, const json_object *info)
{
    const char *prefix = redis_key_prefix(redis);
    int slot = cluster_slot(prefix);
    AUTO_FREE char *number = mem_printf("%d", slot);
    AUTO_FREE char *where = mem_printf("the keys %s* are in slot %d, on the primary at %s", prefix,
                                       slot, redis_cluster_primary(redis));
    check_other_fleets(doctor, redis_cluster_primary(redis));
    if (!may_run(redis, COMMAND("CLUSTER", "SHARDS")) ||
        !may_run(redis, COMMAND("CLUSTER", "MYID")) ||
        !may_run(redis, COMMAND("CLUSTER", "COUNTKEYSINSLOT", number)))
        doctor_report(doctor, CHECK_WARNING, "redis cluster",
                      "%s, but daemons cannot find other nodes, or keys that a migration has left "
                      "behind: allow this user +cluster|shards +cluster|myid "
                      "+cluster|countkeysinslot",
                      where);
    else if (js_str(info, "connected_slaves") && !number_of(info, "connected_slaves"))
        doctor_report(doctor, CHECK_WARNING, "redis cluster",
                      "%s, from which nothing can take over: give it a replica", where);
    else
        doctor_report(doctor, CHECK_OK, "redis cluster", "%s", where);
}

/* A refusal of INFO ends the link, so the other checks get a new one. */
static void check_without_info(struct doctor *doctor, const json_object *info)
{
    struct error err;
    doctor_report(
        doctor, CHECK_WARNING, "redis",
        "it refuses INFO, so its version, memory and persistence are unknown, and daemons "
        "notice a restart or a failover only by its script cache: allow this user +info");
    AUTO_REDIS struct redis *redis = admin_connect(doctor->config, &err);
    if (!redis)
        doctor_report(doctor, CHECK_FAILED, "redis", "%s", err.message);
    else if (check_scripts(doctor, redis) && redis_cluster_primary(redis))
        check_cluster(doctor, redis, info);
}

void doctor_check_redis(struct doctor *doctor)
{
    struct error err;
    AUTO_REDIS struct redis *redis = admin_connect(doctor->config, &err);
    if (!redis) {
        doctor_report(doctor, CHECK_FAILED, "redis", "%s", err.message);
        return;
    }
    AUTO_JS json_object *info = json_object_new_object();
    struct command command = COMMAND("INFO");
    if (!redis_wait(redis, &command, on_info, info, &err)) {
        if (strcasestr(err.message, "'info'"))
            check_without_info(doctor, info);
        else
            doctor_report(doctor, CHECK_FAILED, "redis", "%s", err.message);
        return;
    }
    bool is_usable = check_server(doctor, info);
    check_memory(doctor, info);
    check_persistence(doctor, info);
    if (!is_usable || !check_scripts(doctor, redis))
        return;
    check_info_in_scripts(doctor, redis);
    if (redis_cluster_primary(redis))
        check_cluster(doctor, redis, info);
}
