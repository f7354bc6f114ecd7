/* Settings. Each comes from its flag, else its BOXFLEET_* variable, else the YAML file, else its
 * default. docs/config.md describes them. */
#pragma once

#include "lib/config/setting.h"

#define DEFAULT_TENANT "default"
#define DEFAULT_PROFILE "default"
#define NO_LIMIT 1e15

/* Columns: kind, name, default, minimum, maximum, and the text for --help. */
#define CONFIG_SETTINGS(X)                                                                         \
    X(TEXT, brokers, NULL, 0, 0, "Kafka's bootstrap servers, as HOST:PORT,...")                    \
    X(TEXT, builtin_broker, NULL, 0, 0, "set by `boxfleet dev`: its built-in broker's address")    \
    X(TEXT, dev_profiles, NULL, 0, 0, "set by `boxfleet dev`: a file with the profile e2b")        \
    X(SECRET, redis, NULL, 0, 0, "Redis, as redis://HOST:PORT or redis+sentinel://HOSTS/NAME")     \
    X(TEXT, blobs, NULL, 0, 0, "the blob store: a directory, or s3://BUCKET/PREFIX")               \
    X(TEXT, fleet, NULL, 0, 0, "one of the file's `fleets`, or a label for the sandboxes")         \
    X(TEXT, id, NULL, 0, 0, "this daemon's name in the fleet")                                     \
    X(TEXT, log_level, "info", 0, 0, "debug, info, warning or error")                              \
    X(TEXT, log_format, "auto", 0, 0, "text, json, or auto for text on a terminal")                \
    X(TEXT, listen, NULL, 0, 0, "where to serve HTTP, as HOST:PORT")                               \
    X(TEXT, redis_user, NULL, 0, 0, "the ACL user, if the URL has none")                           \
    X(SECRET, redis_password, NULL, 0, 0, "the password, if the URL has none")                     \
    X(TEXT, redis_password_file, NULL, 0, 0, "a file that holds it")                               \
    X(TEXT, redis_sentinel_user, NULL, 0, 0, "the ACL user for the sentinels")                     \
    X(SECRET, redis_sentinel_password, NULL, 0, 0, "the password for the sentinels")               \
    X(TEXT, redis_sentinel_password_file, NULL, 0, 0, "a file that holds it")                      \
    X(TEXT, redis_ca_file, NULL, 0, 0, "for rediss, the CA to trust instead of the system's")      \
    X(TEXT, redis_cert_file, NULL, 0, 0, "for rediss, a client certificate")                       \
    X(TEXT, redis_key_file, NULL, 0, 0, "its key")                                                 \
    X(TEXT, redis_prefix, "bf:", 0, 0, "the prefix of every Redis key")                            \
    X(TEXT, jobs_topic, "boxfleet.jobs", 0, 0, "the topic of jobs")                                \
    X(TEXT, results_topic, "boxfleet.results", 0, 0, "the default reply topic, and name prefix")   \
    X(TEXT, control_topic, "boxfleet.control", 0, 0, "the topic for cancels; never paused")        \
    X(TEXT, dead_topic, "boxfleet.dead", 0, 0, "the dead-letter topic for undeliverable records")  \
    X(TEXT, group, "boxfleet", 0, 0, "the schedulers' consumer group")                             \
    X(INT, partitions, "12", 1, 10000, "the partitions of topics that the scheduler creates")      \
    X(SECONDS, lease_sec, "10", 0.5, 3600, "how long a daemon's lease lasts unless renewed")       \
    X(SECONDS, drain_sec, "30", 0, 86400, "how long a stopping daemon waits for running work")     \
    X(SECONDS, no_worker_sec, "60", 0.1, 86400, "how long a job waits for a worker")               \
    X(INT, remember_sec, "3600", 1, 2592000, "how long a result is kept for a resent job")         \
    X(INT, remember_bytes, "268435456", 0, NO_LIMIT, "the Redis memory for those results")         \
    X(INT, max_pending_jobs, "100000", 1, NO_LIMIT, "the unfinished jobs that a scheduler holds")  \
    X(INT, max_pending_bytes, "536870912", 1, NO_LIMIT, "their size")                              \
    X(INT, max_job_bytes, "8388608", 1024, 32 * MIB, "the largest job")                            \
    X(INT, max_result_bytes, "1000000", 4096, 12 * MIB, "the largest result")                      \
    X(INT, session_max_jobs, "10000", 1, NO_LIMIT, "the most jobs in one session's queue")         \
    X(INT, session_max_bytes, "67108864", 1, NO_LIMIT, "the most bytes in one session's queue")    \
    X(INT, tenant_max_jobs, "0", 0, NO_LIMIT, "the most queued jobs of a tenant; 0: unlimited")    \
    X(INT, tenant_max_sandboxes, "0", 0, NO_LIMIT, "the most sandboxes of a tenant; 0: unlimited") \
    X(INT, tenant_max_bytes, "0", 0, NO_LIMIT, "the most stored bytes of a tenant; 0: unlimited")  \
    X(SECONDS, turn_sec, "5", 0, 86400, "how long a busy session keeps a contended slot")          \
    X(INT, checkpoint_max_bytes, "68719476736", 1, NO_LIMIT, "the largest workspace to save")      \
    X(INT, skill_max_bytes, "1073741824", 1, NO_LIMIT, "the largest skill, unpacked")              \
    X(INT, skill_max_files, "50000", 1, 1000000, "the most files in a skill")                      \
    X(SECONDS, skill_env_sec, "600", 1, 86400, "the longest build of a Python environment")        \
    X(INT, attachment_max_bytes, "10737418240", 1, NO_LIMIT, "the largest attachment")             \
    X(INT, attachment_max_files, "10000", 1, 20000, "the most attachments in a job")               \
    X(INT, attachment_retain_sec, "86400", 1, 604800, "how long blobs and attachments are kept")   \
    X(TEXT, url_allow, NULL, 0, 0, "the hosts that a job's url may name, as HOST,*.DOMAIN,...")    \
    X(SECONDS, url_timeout_sec, "600", 0.1, 86400, "the longest download of a url")                \
    X(INT, url_max_redirects, "5", 0, 50, "the most redirects to follow for a url")                \
    X(TEXT, s3_endpoint, NULL, 0, 0, "the URL of an S3 server other than Amazon's")                \
    X(TEXT, s3_region, NULL, 0, 0, "the bucket's region")                                          \
    X(TEXT, s3_ca_file, NULL, 0, 0, "for https, the CA to trust instead of the system's")          \
    X(SECRET, s3_access_key_id, NULL, 0, 0, "the id of the key for S3")                            \
    X(TEXT, s3_access_key_id_file, NULL, 0, 0, "a file that holds it")                             \
    X(SECRET, s3_secret_access_key, NULL, 0, 0, "the key")                                         \
    X(TEXT, s3_secret_access_key_file, NULL, 0, 0, "a file that holds it")                         \
    X(SECRET, s3_session_token, NULL, 0, 0, "the token of a temporary key")                        \
    X(TEXT, s3_session_token_file, NULL, 0, 0, "a file that holds it")                             \
    X(TEXT, s3_addressing, "auto", 0, 0, "the S3 addressing style: path, virtual or auto")         \
    X(SECONDS, s3_timeout_sec, "30", 1, 3600, "how long a request to S3 may stall")                \
    X(INT, s3_tries, "6", 1, 100, "the most attempts of a request to S3")                          \
    X(INT, skill_cache_bytes, "2147483648", 0, NO_LIMIT, "a worker's cache of skills from S3")     \
    X(SECONDS, gc_interval_sec, "3600", 0, 604800, "how often workers clean the store; 0: never")  \
    X(INT, gc_grace_sec, "3600", 1, 2592000, "the minimum age of objects that gc removes")         \
    X(TEXT, gateway_listen, "127.0.0.1:8470", 0, 0, "where a gateway serves its API")              \
    X(TEXT, gateway_cert_file, NULL, 0, 0, "for https, its certificate with the chain")            \
    X(TEXT, gateway_key_file, NULL, 0, 0, "that certificate's key")                                \
    X(INT, gateway_max_connections, "8192", 4, 1000000, "the most connections of a gateway")       \
    X(INT, gateway_buffer_bytes, "134217728", 1048576, NO_LIMIT, "its memory for bodies")          \
    X(NUMBER, gateway_rate, "2000", 0, 1e9, "a tenant's requests to it a second; 0: unlimited")    \
    X(TEXT, preview_url, NULL, 0, 0, "the URL under whose domain ports are served")                \
    X(TEXT, tunnel_listen, "127.0.0.1:0", 0, 0, "where a worker takes gateways' tunnels to ports") \
    X(INT, capacity, "256", 1, 100000, "the most sandboxes on this worker")                        \
    X(NUMBER, worker_cpus, "0", 0, 1e6, "the cores for its sandboxes; 0: detect")                  \
    X(INT, worker_memory_mb, "0", 0, 1e9, "the memory for its sandboxes; 0: detect")               \
    X(NUMBER, cpu_overcommit, "0", 0, 1e4, "how many times it gives out its cores; 0: auto")       \
    X(NUMBER, memory_overcommit, "0", 0, 1e4, "how many times it gives out its memory; 0: auto")   \
    X(TEXT, state_dir, NULL, 0, 0, "where a worker keeps its sandboxes")                           \
    X(TEXT, guest, NULL, 0, 0, "the guest program, if it is not beside boxfleet")                  \
    X(TEXT, cgroup, NULL, 0, 0, "the cgroup for bubblewrap sandboxes, if not the worker's own")    \
    X(BOOL, require_limits, "false", 0, 0, "refuse to start if a limit cannot be enforced")        \
    X(INT, sandbox_uid, "65525", 1, 4294967294.0, "the user of sandboxes if the worker is root")   \
    X(INT, image_uid_base, "1878982656", 65536, 4294901758.0, "the first host id for images")      \
    X(INT, image_cache_bytes, "21474836480", 0, NO_LIMIT, "a host's cache of unpacked images")     \
    X(SECONDS, stall_sec, "120", 0.1, 86400, "how long a sandbox may stall while files move")      \
    X(SECONDS, grace_sec, "300", 2, 86400, "how long a sandbox survives without its worker")

/* The last column lists the backends that take the key, or is empty for all. These settings are
 * fixed when a sandbox is created. Never change their defaults: signatures omit them. */
#define PROFILE_SPEC_SETTINGS(X)                                                                   \
    X(TEXT, backend, "bubblewrap", 0, 0, "")                                                       \
    X(TEXT, image, NULL, 0, 0, "")                                                                 \
    X(BOOL, root, "false", 0, 0, "")                                                               \
    X(TEXT, runtime, NULL, 0, 0, "docker, kubernetes")                                             \
    X(INT, user, "1000", 1, 2147483647, "docker, kubernetes")                                      \
    X(TEXT, user_name, NULL, 0, 0, "")                                                             \
    X(TEXT, home, NULL, 0, 0, "")                                                                  \
    X(WORDS, writable_dirs, NULL, 0, 0, "")                                                        \
    X(NUMBER, cpus, "1", 0, 4096, "")                                                              \
    X(INT, memory_mb, "512", 0, 1e9, "")                                                           \
    X(INT, pids, "512", 0, 4194304, "")                                                            \
    X(INT, workspace_mb, "4096", 0, 1e9, "")                                                       \
    X(BOOL, read_only_root, "true", 0, 0, "")                                                      \
    X(TEXT, network, "none", 0, 0, "")                                                             \
    X(OBJECT, pod_template, NULL, 0, 0, "kubernetes")                                              \
    X(WORDS, create, NULL, 0, 0, "command")

#define PROFILE_SETTINGS(X)                                                                        \
    PROFILE_SPEC_SETTINGS(X)                                                                       \
    X(TEXT, shell, "auto", 0, 0, "")                                                               \
    X(OBJECT, env, NULL, 0, 0, "")                                                                 \
    X(OBJECT, choices, NULL, 0, 0, "")                                                             \
    X(SECONDS, max_timeout_sec, "3600", 0.001, 2592000, "")                                        \
    X(SECONDS, start_sec, "120", 0.1, 86400, "")                                                   \
    X(INT, warm, "0", 0, 10000, "")                                                                \
    X(SECONDS, idle_sec, "300", 0, 31536000, "")                                                   \
    X(SECONDS, max_background_sec, "86400", 0, 31536000, "")                                       \
    X(BOOL, public_ports, "false", 0, 0, "")                                                       \
    X(BOOL, durable, "true", 0, 0, "")                                                             \
    X(SECONDS, save_sec, "30", 0.001, 86400, "")                                                   \
    X(SECONDS, checkpoint_sec, "10", 0, 31536000, "")                                              \
    X(SECONDS, history_sec, "86400", 0, 3153600000, "")                                            \
    X(INT, history_mb, "4096", 0, 1e9, "")                                                         \
    X(SECONDS, retain_sec, "604800", 1, 3153600000, "")                                            \
    X(TEXT, pull, "missing", 0, 0, "bubblewrap, docker, kubernetes")                               \
    X(TEXT, docker_host, NULL, 0, 0, "docker")                                                     \
    X(TEXT, docker_cert_path, NULL, 0, 0, "docker")                                                \
    X(TEXT, kubeconfig, NULL, 0, 0, "kubernetes")                                                  \
    X(TEXT, context, NULL, 0, 0, "kubernetes")                                                     \
    X(TEXT, namespace, NULL, 0, 0, "kubernetes")                                                   \
    X(TEXT, guest_image, NULL, 0, 0, "kubernetes")                                                 \
    X(WORDS, attach, NULL, 0, 0, "command")                                                        \
    X(WORDS, destroy, NULL, 0, 0, "command")                                                       \
    X(WORDS, list, NULL, 0, 0, "command")                                                          \
    X(WORDS, identify, NULL, 0, 0, "command")                                                      \
    X(TEXT, reach, NULL, 0, 0, "command")

struct mount {
    char *source; /* may contain {tenant} */
    char *target;
    bool writable;
};

struct profile {
    char *name;
    PROFILE_SETTINGS(SETTING_MEMBER)
    struct mount *mounts; /* without those of mode "none" */
    size_t mount_count;
    char *network_allow;         /* its proxy's allowlist, as in hosts.h; NULL without a proxy */
    struct secret_list *secrets; /* the headers that its proxy adds, or NULL */
};

/* 0 means unlimited. */
struct quota {
    int64_t max_jobs;
    int64_t max_sandboxes;
    int64_t max_bytes;
};

/* The topics for jobs, results and cancels: the fleet's shared ones, or one tenant's own. */
struct route {
    char *tenant; /* NULL for the shared topics, whose jobs may name any tenant */
    char *jobs_topic;
    char *results_topic;
    char *control_topic; /* optional for a tenant */
};

struct tenant {
    char *name;
    struct quota quota; /* -1 where the fleet's default applies */
    char *jobs_topic;
    char *results_topic;
    char *control_topic;
    struct secret_list *secrets; /* as a profile's */
};

struct config {
    CONFIG_SETTINGS(SETTING_MEMBER)
    char *file;           /* the YAML file that was read, or NULL */
    json_object *kafka;   /* librdkafka properties */
    json_object *origins; /* the flag, variable or FILE:LINE that set each key */
    struct profile *profiles;
    size_t profile_count;
    struct tenant *tenants;
    size_t tenant_count;
    struct route *routes; /* the shared route is first; the strings are borrowed */
    size_t route_count;
    const char *fleet_name;    /* NULL in the loaded config until a fleet is chosen */
    struct fleet_list *fleets; /* see fleets.h */
};

extern const struct setting config_settings[];
extern const struct setting profile_settings[];
extern const struct setting tenant_settings[];

#define AUTO_CONFIG CLEANUP(config_free)

/* `flags` maps setting names to values as strings. It may name the file under "config", and list
 * properties as NAME=VALUE under "kafka". */
bool config_load(struct config *config, const json_object *flags, struct error *err);

/* Fails unless the text setting `name` has a value. The error says how to set it. */
bool config_require(const struct config *config, const char *name, struct error *err);

/* Prefixes an error with the flag, variable, or file and line that set `key`, if any did. The key
 * is a setting's name, or a path such as kafka.linger.ms. Returns false. */
bool config_prefix_origin(const struct config *config, const char *key, struct error *err);

/* Sets *secret to a copy of the setting `name`, the content of the file NAME_file, or NULL. The
 * file is read only here, so a program that does not use the secret does not need it. */
bool config_secret(const struct config *config, const char *name, char **secret, struct error *err);

/* Reads a text file in any encoding of charset.h, and trims trailing white space. The caller frees
 * the result. An empty file is an error. */
char *config_read_text(const char *path, struct error *err);

/* Exports flags as environment variables, so that no secret appears in a child's arguments. */
void config_export(const json_object *flags);

const struct route *config_route(const struct config *config, const char *jobs_or_control_topic);
const struct profile *config_profile(const struct config *config, const char *name);
struct profile *config_add_profile(struct config *config, const char *name); /* with the defaults */
struct quota config_quota(const struct config *config, const char *tenant);
void config_free(struct config *config);

/* Whether a mount or the create command uses {tenant}, which ties a sandbox to one tenant. */
bool profile_is_per_tenant(const struct profile *profile);

/* A new object with the profile's name, its mounts, and those of PROFILE_SPEC_SETTINGS that are not
 * at their defaults. */
json_object *profile_spec(const struct profile *profile);
