#include <string.h>

#include "cli/client/admin.h"
#include "cli/doctor/doctor.h"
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

/* Whether the prefix alone decides the Cluster slot of every key that starts with it. */
static bool has_hash_tag(const char *prefix)
{
    const char *open = strchr(prefix, '{');
    return open && open[1] != '}' && strchr(open, '}');
}

/* Returns whether the server is usable enough to test scripts on. */
static bool check_server(struct doctor *doctor, const json_object *info)
{
    const char *version = js_str_or(info, "redis_version", "unknown");
    bool is_cluster = number_of(info, "cluster_enabled");
    if (number_of(info, "redis_version") < MIN_VERSION) {
        doctor_report(doctor, CHECK_FAILED, "redis", "its version is %s: use Redis %d or Valkey",
                      version, MIN_VERSION);
    } else if (is_cluster && !has_hash_tag(doctor->config->redis_prefix)) {
        doctor_report(doctor, CHECK_FAILED, "redis",
                      "it is part of a Cluster: give redis_prefix a hash tag, as in \"{bf}:\"");
    } else if (!text_equal(js_str(info, "role"), "master")) {
        doctor_report(doctor, CHECK_FAILED, "redis",
                      "it is a replica: point `redis` at the primary");
    } else {
        doctor_report(doctor, CHECK_OK, "redis", "version %s, %s", version,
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

static void check_scripts(struct doctor *doctor, struct redis *redis)
{
    struct error err;
    if (script_wait(redis, script_check_access(&(struct check_access_args){0}, NULL, NULL), &err))
        doctor_report(doctor, CHECK_OK, "redis scripts", "they run, and may write");
    else if (strstr(err.message, "LAYOUT") || strstr(err.message, "MOVED") ||
             strstr(err.message, "CLUSTERDOWN"))
        doctor_report(doctor, CHECK_FAILED, "redis scripts", "%s", err.message);
    else
        doctor_report(doctor, CHECK_FAILED, "redis scripts",
                      "%s: let this user run scripts, read and write (+@all -@admin ~%s*)",
                      err.message, doctor->config->redis_prefix);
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
        doctor_report(doctor, CHECK_FAILED, "redis", "%s%s", err.message,
                      strstr(err.message, "'info'") || strstr(err.message, "'INFO'")
                          ? ". Allow this user to run INFO (+info)"
                          : "");
        return;
    }
    bool is_usable = check_server(doctor, info);
    check_memory(doctor, info);
    check_persistence(doctor, info);
    if (is_usable)
        check_scripts(doctor, redis);
}
